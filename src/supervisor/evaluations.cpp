#include "supervisor/evaluations.hpp"

#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "metrics/evaluations.hpp"
#include "store/run_info.hpp"

namespace run::supervisor {

void submit_evaluations(const Context& run, bool has_completed) try {
  if (!run.config.has("evaluate.config") || !run.allocation.batch) return;
  if (!has_completed &&
      std::ranges::all_of(store::list_evaluations(run.folder), &store::Evaluation::is_submitted))
    return;
  Strings command{run.folder.program("run"), "evaluate", run.folder.dir};
  if (has_completed) command.emplace_back("--newest");
  const Output output = capture(command, run.env, slurm::kControllerTimeout);
  write_stderr(output.err);
  if (!output.exit.ok())
    throw Error(output.timed_out ? "Slurm did not answer" : "it " + output.exit.describe());
} catch (const std::exception& error) {
  warn("not all evaluations were submitted: {}; `run evaluate {}` submits the rest", error.what(),
       shell_quote(run.folder.label()));
}

void write_results_to_parent(const Context& run) try {
  const auto parent = store::read_info(run.folder).parent;
  if (!parent || !parent->evaluation) return;
  const store::RunFolder evaluated{parent->dir};
  store::check_holds_run(evaluated, parent->run_id);
  const auto evaluation = store::read_evaluation(evaluated.evaluation(*parent->evaluation));
  if (!evaluation) throw Error(evaluated.label() + " no longer has the folder of this evaluation");
  metrics::write_results(*evaluation, evaluated, run.folder);
  if (!evaluation->checkpoint.empty()) remove_tree(evaluation->dir / evaluation->checkpoint);
} catch (const std::exception& error) {
  warn("the results do not show in the run that was evaluated: {}", error.what());
}

}  // namespace run::supervisor
