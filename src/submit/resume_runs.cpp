#include "submit/resume_runs.hpp"

#include <algorithm>
#include <deque>

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/manifest.hpp"
#include "checkpoint/roll_back.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "config/training.hpp"
#include "plan/script.hpp"
#include "runs/in_use.hpp"
#include "store/evaluations.hpp"
#include "store/revision.hpp"
#include "submit/checks.hpp"
#include "submit/earlier_run.hpp"
#include "submit/evaluate.hpp"
#include "submit/freeze_code.hpp"
#include "submit/new_run.hpp"
#include "view/listing.hpp"
#include "view/waiting.hpp"

namespace run::submit {

namespace {

void check_not_running(const store::RunFolder& folder, const store::History& history, bool force,
                       const Env& env) {
  const auto blocker = runs::launch_blocker(history, runs::real_probes(folder, env));
  if (blocker && blocker->certain)
    throw Error("cannot resume " + folder.label() + ": " + blocker->who, blocker->hint);
  if (blocker && !force)
    throw Error(folder.label() + " may still be running: " + blocker->who, blocker->hint);
}

void check_code(const store::RunFolder& folder, const config::Config& config, const store::RunInfo& info,
                const ResumeOptions& options, bool is_first) {
  const bool refresh = options.refresh_code;
  const fs::path needed = refresh ? info.cwd : info.work_dir(folder);
  if (!is_dir(needed)) {
    throw UsageError(fmt::format("{} needs {}, which is gone", folder.label(), needed.string()),
                     needed == info.cwd ? "restore it, or change \"cwd\" in " + folder.info().string()
                                        : "--refresh-code takes a new snapshot");
  }
  const auto wants_snapshot = config.find<bool>("run.snapshot");
  if (!refresh && wants_snapshot && *wants_snapshot != info.snapshot_of.has_value()) {
    config.reject("run.snapshot", "run.snapshot can change only together with the code",
                  "add --refresh-code");
  }
  if (is_first && !refresh && !info.snapshot_of && snapshot_source(config, info.cwd, !options.launch.local)) {
    note("{} has no snapshot, so later edits to the code affect it; --refresh-code takes one",
         folder.label());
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
    throw UsageError(
        "--from cannot choose among the files of recovery.checkpoint_glob",
        "the newest match is always used, so move or rename the later ones until they do not match");
  }
  return checkpoint::find_checkpoint(folder, *options.from);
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

// Returns the runs to resume. Their histories are read before their other files, which a concurrent launch
// may change.
runs::Runs runs_to_resume(const store::Target& target, const ResumeOptions& options, const Env& env) {
  if (!target.sweep && !options.failed) return runs::read_runs(target.runs);
  runs::Runs runs = runs::query_status(target.runs, {env, -1, std::chrono::minutes(1)});
  const std::string states = view::states_of(runs);
  for (const runs::Run& run : runs) {
    if (!run.status.check_error.empty() && !options.force) {
      throw Error(run.folder.label() + " may still be running: " + run.status.check_error,
                  "try again later; if you know that it has ended, resume with --force");
    }
  }
  std::erase_if(runs, [&](const runs::Run& run) {
    const store::State state = run.status.state;
    if (!run.status.check_error.empty()) return false;
    if (options.failed) return state != store::State::kFailed;
    return !run.status.has_ended() || state == store::State::kPruned ||
           (state == store::State::kCompleted && options.overrides.empty());
  });
  if (runs.empty()) note("there is nothing to resume in {}: {}", target.label(), states);
  return runs;
}

// The resume of one run. The destructor undoes its changes to the folder, unless `keep` was called.
class Resumption {
 public:
  // Checks that the run can be resumed, and changes nothing.
  Resumption(const runs::Run& run, config::Config config, const ResumeOptions& options, bool is_first,
             const Env& env)
      : run_(run),
        options_(options),
        config_(std::move(config)),
        info_(store::read_info(run.folder)),
        revision_(run.history.next_launch()) {
    check_can_launch(config_, options.launch, env);
    check_code(run.folder, config_, info_, options, is_first);
    check_time_left(run.history, config_);
    from_ = chosen_checkpoint(run.folder, config_, options);
    if (const auto manifest = from_ ? checkpoint::read_manifest(*from_) : std::nullopt)
      from_step_ = manifest->step;
  }

  ReadyRun prepare(const std::optional<store::RunFolder>& peer, bool has_dependencies,
                   const Invocation& invocation) {
    if (!has_dependencies) {
      resolve_after(std::span(&config_, 1), invocation.env);
      config::check_inputs(config_);  // the runs of --after may have completed without writing them
    }
    const store::RunFolder& folder = run_.folder;
    log_ = store::LaunchLog::claim(folder, run_.history.next_launch(), options_.launch.in_foreground(),
                                   invocation.argv);
    if (!log_) throw Error("cannot resume " + folder.label() + ": another process has just resumed it");
    const store::LaunchLog log = *log_;
    create_dir(folder.logs());
    // This version of `run` writes the script and the config below, so the folder needs its programs too.
    keep_programs(folder, config_, peer, invocation.env);
    if (options_.refresh_code) refresh_code(folder, config_, info_, revision_, options_, invocation.env);
    if (from_) set_aside_ = checkpoint::roll_back(folder, *from_, revision_);
    if (needs_new_evaluation_template()) {
      revision_.set_aside(folder.evaluation_template());
      prepare_evaluations({folder.evaluation_template()}, config_,
                          store::sweep_of(folder).value_or(store::Sweep{}).keys,
                          {.job = !options_.launch.local}, invocation);
    }
    if (!options_.overrides.empty() ||
        (config_.has("after.run_dir") && read_file(folder.config()) != config::to_toml(config_))) {
      revision_.save(folder.config());
      replace_file(folder.config(), config::to_toml(config_));
    }
    // The script is always written again, since the folder may have moved.
    revision_.save(folder.script(), /*lasting=*/false);
    replace_file(folder.script(), plan::render_script(job_for(config_, folder, info_), has_dependencies));
    return {folder, config_, log};
  }

  // Records the launch as refused, which leaves the run in its previous state.
  void give_up(const std::string& reason) {
    if (log_) log_->refused(reason);
  }

  void keep(bool is_first) {
    revision_.keep();
    if (from_step_) store::set_aside_results_after(run_.folder, *from_step_);
    if (is_dir(set_aside_))
      note("going back to {}; all checkpoints so far stay in {}", from_.value_or("").filename().string(),
           set_aside_.string());
    if (options_.refresh_code && is_first) explain_snapshot(run_.folder, config_, info_);
  }

 private:
  bool needs_new_evaluation_template() const {
    const auto names_another = [](const std::string& text) { return text.starts_with("evaluate.config="); };
    return config_.has("evaluate.config") &&
           (options_.refresh_code || std::ranges::any_of(options_.overrides, names_another));
  }

  const runs::Run& run_;
  const ResumeOptions& options_;
  config::Config config_;
  store::RunInfo info_;
  store::Revision revision_;
  std::optional<store::LaunchLog> log_;
  std::optional<fs::path> from_;
  std::optional<int64_t> from_step_;
  fs::path set_aside_;
};

config::Config resumed_config(const store::RunFolder& folder, const Strings& overrides, const Env& env) {
  store::check_owned(folder);
  // This rejects a folder of a newer format, whose config may have unknown keys.
  store::read_info(folder);
  config::Config config = config::with_seed(config::load_frozen(folder.config(), overrides, env));
  config::check_resumable(config::load_frozen(folder.config(), {}, env), config);
  return config;
}

// Returns the dependencies (--after) of the runs that have not started yet. A resume keeps those.
Strings pending_dependencies(const runs::Runs& runs) {
  std::set<std::string> dirs;
  for (const auto& [folder, history, status] : runs) {
    if (history.launches.empty()) continue;
    const store::Launch& last = history.launches.back();
    const bool has_started = std::ranges::any_of(history.attempts, [&](const store::Attempt& attempt) {
      return attempt.launch >= last.number && attempt.fault.value_or(Fault{}).cause != cause::kDependency;
    });
    if (!has_started) dirs.insert(last.after.begin(), last.after.end());
  }
  return {dirs.begin(), dirs.end()};
}

}  // namespace

int resume_runs(ResumeOptions options, const Invocation& invocation) {
  const Env& env = invocation.env;
  if (contains(options.run, "=") && !is_dir(options.run) &&
      !contains(options.run.substr(0, options.run.find('=')), "/")) {
    options.overrides.insert(options.overrides.begin(), std::exchange(options.run, "last"));
  }
  const store::Target target = store::find_target(options.run, env);
  const runs::Runs runs = runs_to_resume(target, options, env);
  if (runs.empty())
    return options.launch.waits() ? view::wait_for_target(target, env, Signals::endings()) : 0;
  std::vector<config::Config> configs;
  configs.reserve(runs.size());
  for (const runs::Run& run : runs) configs.push_back(resumed_config(run.folder, options.overrides, env));
  name_earlier_run(configs, options.launch.after, env);
  if (options.launch.after.empty() && !options.force) options.launch.after = pending_dependencies(runs);
  if (options.launch.after.empty()) resolve_after(configs, env);
  check_configs(configs, options.launch);
  std::deque<Resumption> resumptions;
  for (size_t i = 0; i < runs.size(); ++i)
    resumptions.emplace_back(runs[i], configs[i], options, i == 0, env);
  const auto dependencies = find_dependencies(options.launch, env);
  if (!dependencies) return kExitInterrupted;

  const Signals signals = Signals::endings();
  if (!target.sweep) check_not_running(runs.front().folder, runs.front().history, options.force, env);
  LaunchRequest request{.sweep = target.sweep, .options = options.launch, .dependencies = *dependencies};
  try {
    for (Resumption& resumption : resumptions) {
      const auto peer = request.runs.empty() ? std::nullopt : std::optional(request.runs.front().folder);
      request.runs.push_back(resumption.prepare(peer, !dependencies->dirs.empty(), invocation));
    }
  } catch (const std::exception& error) {
    for (Resumption& resumption : resumptions) resumption.give_up(error.what());
    throw;
  }
  request.committed = [&](const std::set<size_t>& refused) {
    for (size_t i = 0; i < resumptions.size(); ++i) {
      if (!refused.contains(i)) resumptions[i].keep(i == 0);
    }
  };
  return launch(request, env, signals);
}

}  // namespace run::submit
