#include "submit/submit_config.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "config/load.hpp"
#include "submit/checks.hpp"
#include "submit/dry_run.hpp"
#include "submit/earlier_run.hpp"
#include "submit/extend.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_sweep.hpp"
#include "submit/program_arguments.hpp"
#include "submit/run_as_worker.hpp"

namespace run::submit {
namespace {

void check_before_submit(const config::Sweep& sweep, const std::optional<Fork>& fork,
                         const LaunchOptions& options, const Env& env) {
  check_configs(sweep.points, options);
  Strings warnings = check_program(sweep, env);
  for (const config::Config& config : sweep.points) {
    for (const std::string& warning : fork ? fork->check(config) : Strings()) {
      if (!has(warnings, warning)) warnings.push_back(warning);
    }
  }
  for (const std::string& warning : warnings) warn("{}", warning);
}

// Launches runs whose folders are complete. `keep` says whether those are to stay.
int launch_new(LaunchRequest request, const std::vector<store::RunFolder>& folders,
               std::vector<config::Config> configs, const std::function<void(bool)>& keep,
               const Invocation& invocation, const Signals& signals) {
  // If a claim below fails, someone has already resumed the run, so its folder must stay.
  keep(true);
  std::vector<std::optional<ReadyRun>> claimed(folders.size());
  for_each_index(folders.size(), [&](size_t index) {
    claimed[index] =
        claim_first_launch(folders[index], std::move(configs[index]), request.options, invocation);
  });
  for (std::optional<ReadyRun>& run : claimed) {
    if (run) request.runs.push_back(std::move(*run));
  }
  keep(false);
  if (signals.next()) return kExitInterrupted;
  request.committed = [&, also = request.committed](const std::set<size_t>& refused) {
    keep(true);
    if (also) also(refused);
    const ReadyRun& first = request.runs.front();
    const store::RunInfo info = store::read_info(first.folder);
    if (const auto& parent = info.parent)
      note("it starts from {} of {}", parent->checkpoint, store::RunFolder{parent->dir}.label());
    explain_snapshot(first.folder, first.config, info);
    if (!request.options.local) warn_about_unfrozen_code(first.folder, first.config, info);
  };
  return launch(request, invocation.env, signals);
}

}  // namespace

int submit_config(const SubmitOptions& options, const Invocation& invocation) {
  const Env& env = invocation.env;
  const auto extended =
      options.extend ? std::optional(find_sweep_to_extend(*options.extend, env)) : std::nullopt;
  config::Sweep sweep =
      load_with_arguments(options.file, options.overrides, invocation,
                          extended ? config::Draws{extended->seed, extended->draws} : config::Draws{});
  const bool is_sweep = extended || !sweep.keys.empty();
  if (options.launch.local && !is_sweep && sweep.points.front().has("launch.node_rank") && !options.dry_run &&
      !options.from)
    return run_as_worker(sweep.points.front(), invocation);
  name_earlier_run(sweep.points, options.launch.after, env);
  if (options.launch.after.empty()) resolve_after(sweep.points, env);
  const auto fork = options.from ? std::optional(Fork(*options.from, env)) : std::nullopt;
  if (extended) keep_new_points(sweep, *extended, fork, env);
  if (sweep.points.empty()) return 0;
  check_before_submit(sweep, fork, options.launch, env);
  if (sweep.draws.seed && !sweep.rules.contains("seed") && !extended)
    note("the draws have the seed {0}; sweep.seed={0} repeats them", *sweep.draws.seed);
  if (options.dry_run) return dry_run(sweep, extended, !options.launch.after.empty(), env);
  for (config::Config& config : sweep.points) {
    check_can_launch(config, options.launch, env);
    if (config.find<int64_t>("train.seed") == config::kDrawSeed) config = config::with_seed(config);
  }
  const auto dependencies = find_dependencies(options.launch, env);
  if (!dependencies) return kExitInterrupted;
  if (!options.launch.after.empty() && dependencies->dirs.empty()) resolve_after(sweep.points, env);

  const Signals signals = Signals::endings();
  const RunOptions run_options{!options.launch.local, !dependencies->dirs.empty(), fork ? &*fork : nullptr};
  LaunchRequest request{.options = options.launch, .dependencies = *dependencies};
  if (!is_sweep) {
    const auto made = create_run(sweep.points.front(), run_options, invocation);
    return launch_new(
        std::move(request), {made->folder()}, std::move(sweep.points), [&](bool kept) { made->keep(kept); },
        invocation, signals);
  }
  NewPoints made(sweep, extended, run_options, invocation);
  request.sweep = made.sweep();
  // A sweep that is extended changes only once Slurm has taken its new points.
  if (extended) request.committed = [&](const auto& /*refused*/) { store::write_sweep(made.sweep()); };
  return launch_new(
      std::move(request), made.folders(), std::move(sweep.points), [&](bool kept) { made.keep(kept); },
      invocation, signals);
}

}  // namespace run::submit
