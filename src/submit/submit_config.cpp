#include "submit/submit_config.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "submit/checks.hpp"
#include "submit/dry_run.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_run.hpp"
#include "submit/program_arguments.hpp"
#include "submit/run_as_worker.hpp"

namespace run::submit {

int submit_config(const SubmitOptions& options, const Invocation& invocation) {
  const Env& env = invocation.env;
  config::Sweep sweep = load_with_arguments(options.file, options.overrides, invocation);
  const bool is_sweep = !sweep.keys.empty();
  if (options.launch.local && !is_sweep && sweep.points.front().has("launch.node_rank") && !options.dry_run)
    return run_as_worker(sweep.points.front(), invocation);
  check_configs(sweep.points, options.launch);
  for (const std::string& warning : check_program(sweep, env)) warn("{}", warning);
  if (options.dry_run) return dry_run(sweep, !options.launch.after.empty(), env);
  for (config::Config& config : sweep.points) {
    check_can_launch(config, options.launch, env);
    config = config::with_seed(config);
  }
  const auto dependencies = find_dependencies(options.launch, env);
  if (!dependencies) return kExitInterrupted;

  const Signals signals = Signals::endings();
  const RunOptions run_options{.job = !options.launch.local, .has_dependencies = !dependencies->dirs.empty()};
  const auto made = is_sweep ? create_sweep(sweep, run_options, invocation)
                             : create_run(sweep.points.front(), run_options, invocation);
  LaunchRequest request{.options = options.launch, .dependencies = *dependencies};
  if (is_sweep) request.sweep = store::read_sweep(made->folder().dir);
  // If a claim below fails, someone has already resumed the run, so its folder must stay.
  made->keep();
  for (const config::Config& config : sweep.points) {
    const store::RunFolder folder =
        request.sweep ? request.sweep->point(std::ssize(request.runs)) : made->folder();
    request.runs.push_back(claim_first_launch(folder, config, options.launch, invocation));
  }
  made->keep(false);
  if (signals.next()) return kExitInterrupted;
  request.committed = [&](const auto& /*refused*/) {
    made->keep();
    const ReadyRun& first = request.runs.front();
    explain_snapshot(first.folder, first.config, store::read_info(first.folder));
    if (run_options.job) warn_about_unfrozen_code(first.folder, first.config, store::read_info(first.folder));
  };
  return launch(request, env, signals);
}

}  // namespace run::submit
