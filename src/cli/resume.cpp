#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/code.hpp"
#include "cli/commands.hpp"
#include "cli/new_run.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "plan/doubts.hpp"
#include "store/find.hpp"
#include "store/revision.hpp"
#include "store/rewind.hpp"
#include "supervise/liveness.hpp"

namespace run::cli {
namespace {

struct ResumeOptions {
  std::string run = "last";
  Strings overrides;
  std::optional<std::string> from;
  bool force = false;
  bool refresh_code = false;
  LaunchOptions launch;
};

store::LaunchLog claim_launch(const store::RunFolder& folder, const store::History& history,
                              const ResumeOptions& options, const Invocation& invocation) {
  const auto occupant = supervise::launch_blocker(history, supervise::real_probes(folder, invocation.env));
  if (occupant && occupant->certain)
    throw Error("cannot resume " + folder.label() + ": " + occupant->who, occupant->hint);
  if (occupant && !options.force)
    throw Error(folder.label() + " may still be running: " + occupant->who, occupant->hint);
  auto log =
      store::LaunchLog::claim(folder, history.next_launch(), options.launch.in_foreground(), invocation.argv);
  if (!log) throw Error("cannot resume " + folder.label() + ": another resume has just done so");
  return std::move(*log);
}

void check_code(const store::RunFolder& folder, const config::Config& config, const store::RunInfo& info,
                const ResumeOptions& options) {
  const bool refresh = options.refresh_code;
  const fs::path needed = refresh ? info.cwd : info.work_dir(folder);
  if (!is_dir(needed)) {
    throw UsageError(fmt::format("{} needs {}, which is gone", folder.label(), needed.string()),
                     needed == info.cwd ? "bring it back, or change \"cwd\" in " + folder.info().string()
                                        : "--refresh-code takes a new snapshot");
  }
  if (!refresh && config.find<bool>("run.snapshot").value_or(info.snapshot_of.has_value()) !=
                      info.snapshot_of.has_value()) {
    config.reject("run.snapshot", "run.snapshot can change only together with the code",
                  "add --refresh-code");
  }
  if (!refresh && !info.snapshot_of && snapshot_source(config, info.cwd, !options.launch.local)) {
    note("{} has no snapshot, so it runs the code as it is then; --refresh-code takes one", folder.label());
  }
}

void check_time_left(const store::History& history, const config::Config& config) {
  const auto total = config.limit("resources.total_time");
  const auto used = std::chrono::ceil<Duration>(std::chrono::duration<double>(history.seconds_used()));
  if (!total || used < *total) return;
  throw UsageError(
      fmt::format("the run has used its resources.total_time of {}", format_duration(*total)),
      "resume with a higher resources.total_time=..., or with resources.total_time= for no limit");
}

std::optional<fs::path> chosen_checkpoint(const store::RunFolder& folder, const config::Config& config,
                                          const ResumeOptions& options) {
  if (!options.from) return std::nullopt;
  if (config.has("recovery.checkpoint_glob")) {
    throw UsageError("--from cannot choose among the files of recovery.checkpoint_glob",
                     "the newest match is taken, so move the later ones out of the pattern");
  }
  return store::find_checkpoint(folder, *options.from);
}

void refresh_code(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                  store::Revision& revision, const ResumeOptions& options, const Env& env) {
  const fs::path old = revision.set_aside(folder.code());
  if (is_dir(old))
    note(
        "the old snapshot, with whatever the program wrote into it, moves to {}; the program will not find "
        "that by a relative path",
        old.string());
  revision.set_aside(folder.program("own"));
  revision.save(folder.info());
  info.snapshot_of = snapshot_source(config, info.cwd, info.snapshot_of || !options.launch.local);
  freeze_code(folder, config, info, std::nullopt, env);
  store::write_info(folder, info);
}

int resume(ResumeOptions options, const Invocation& invocation) {
  if (contains(options.run, "=") && !is_dir(options.run) &&
      !contains(options.run.substr(0, options.run.find('=')), "/")) {
    options.overrides.insert(options.overrides.begin(), std::exchange(options.run, "last"));
  }
  const store::RunFolder folder = store::find_run(options.run, invocation.env);
  store::check_owned(folder);
  const store::History history = store::read_history(folder);  // first: a later launch may change the rest
  store::RunInfo info = store::read_info(folder);
  const config::Config config =
      config::with_seed(config::load_frozen(folder.config(), options.overrides, invocation.env));
  config::check_resumable(config::load_frozen(folder.config(), {}, invocation.env), config);
  check_config(config, world_size(config, options.launch));
  for (const std::string& doubt : plan::doubts(config)) warn("{}", doubt);
  check_can_launch(config, options.launch, invocation.env);
  check_code(folder, config, info, options);
  check_time_left(history, config);
  const auto from = chosen_checkpoint(folder, config, options);

  const Signals signals = Signals::endings();
  store::LaunchLog log = claim_launch(folder, history, options, invocation);
  store::Revision revision(history.next_launch());
  create_dir(folder.logs());
  keep_programs(folder, config, std::nullopt,
                invocation.env);  // the script and config are this version's from here on
  if (options.refresh_code) refresh_code(folder, config, info, revision, options, invocation.env);
  const fs::path kept = from ? store::rewind_to(folder, *from, revision) : fs::path();
  if (!options.overrides.empty()) {
    revision.save(folder.config());
    replace_file(folder.config(), config::to_toml(config));
  }
  revision.save(folder.script(), /*lasting=*/false);
  replace_file(folder.script(),
               script_for(config, folder, info.work_dir(folder)));  // the folder may have moved
  return launch(folder, config, log, options.launch, invocation.env, signals, [&] {
    revision.keep();
    if (is_dir(kept))
      note("going back to {}; all checkpoints so far stay in {}", from.value_or("").filename().string(),
           kept.string());
    if (options.refresh_code) explain_snapshot(folder, config, info);
  });
}

}  // namespace

Subcommand add_resume(CLI::App& app) {
  const auto options = std::make_shared<ResumeOptions>();
  CLI::App* parser =
      app.add_subcommand("resume", "Continue a run in its folder, from its newest sound checkpoint");
  add_run(*parser, options->run);
  add_overrides(*parser, options->overrides);
  add_launch_flags(*parser, options->launch);
  parser
      ->add_option("--from", options->from,
                   "Go back to this checkpoint: a step, best, or a folder. None is deleted")
      ->type_name("CHECKPOINT");
  parser->add_flag("--refresh-code", options->refresh_code,
                   "Take a new snapshot of the code, and keep the old one");
  parser->add_flag("--force", options->force, "Go ahead even if it cannot be told whether the run has ended");
  parser->footer("Example: run resume gpt/run_3 train.steps=5000");
  return {parser, [options](const Invocation& invocation) { return resume(*options, invocation); }};
}

}  // namespace run::cli
