#include "submit/new_run.hpp"

#include "base/error.hpp"
#include "base/process.hpp"
#include "config/toml.hpp"
#include "config/training.hpp"
#include "plan/script.hpp"
#include "store/programs.hpp"
#include "store/snapshot.hpp"
#include "submit/freeze_code.hpp"

namespace run::submit {
namespace {

// The check is skipped if the job waits for another run, which may still write the inputs.
void check_first_inputs(const config::Config& config, const RunOptions& run_options) {
  if (run_options.has_dependencies) return;
  config::check_inputs(config);
  config::check_first_weights(config);
}

void finish_folder(const store::RunFolder& folder, const config::Config& config, const store::RunInfo& info,
                   const RunOptions& run_options) {
  replace_file(folder.config(), config::to_toml(config));
  replace_file(folder.script(),
               plan::render_script(job_for(config, folder, info), run_options.has_dependencies));
  store::write_info(folder, info);
}

store::RunInfo fill_folder(const store::RunFolder& folder, const config::Config& config,
                           const std::optional<store::RunFolder>& peer, const RunOptions& run_options,
                           const Invocation& invocation) {
  store::RunInfo info = store::RunInfo::now(config.text("run.name"), invocation.argv);
  info.snapshot_of = snapshot_source(config, info.cwd, run_options.job);
  keep_programs(folder, config, peer, invocation.env);
  freeze_code(folder, config, info, peer, invocation.env);
  finish_folder(folder, config, info, run_options);
  return info;
}

}  // namespace

fs::path find_trainer(const config::Config& config, const Env& env) {
  fs::path beside = own_program().parent_path() / "run-train";
  if (is_file(beside)) return beside;
  if (const auto found = find_program("run-train", env)) return *found;
  config.reject("run.command", "run.command is not set, and there is no run-train beside run or on PATH",
                "set run.command to your own program, or build run-train, which needs LibTorch");
}

plan::Job job_for(const config::Config& config, const store::RunFolder& folder, const store::RunInfo& info) {
  return plan::plan_job(config, {folder.dir, folder.job_log(), info.work_dir(folder), info.run_id});
}

fs::path runs_dir(const config::Config& config) {
  return fs::path(config.text("run.root")) / config.text("run.name");
}

plan::Job future_job(const config::Config& config, const std::optional<store::RunFolder>& folder) {
  const fs::path cwd = fs::current_path();
  return job_for(config, folder.value_or(store::RunFolder{runs_dir(config) / "run_N"}),
                 {.cwd = cwd, .snapshot_of = snapshot_source(config, cwd, true), .run_id = "RUN_ID"});
}

std::unique_ptr<store::NewRun> create_run(const config::Config& config, const RunOptions& run_options,
                                          const Invocation& invocation) {
  check_first_inputs(config, run_options);
  auto run = std::make_unique<store::NewRun>(config.text("run.root"), config.text("run.name"));
  fill_folder(run->folder(), config, run->previous(), run_options, invocation);
  return run;
}

std::unique_ptr<store::NewRun> create_sweep(const config::Sweep& sweep, const RunOptions& run_options,
                                            const Invocation& invocation) {
  for (const config::Config& config : sweep.points) check_first_inputs(config, run_options);
  const config::Config& first = sweep.points.front();
  auto made =
      std::make_unique<store::NewRun>(first.text("run.root"), first.text("run.name"), store::kSweepPrefix);
  const store::Sweep record{made->folder().dir, epoch_seconds(), std::ssize(sweep.points),
                            sweep.keys,         sweep.metric,    sweep.goal};
  const store::RunFolder first_folder = record.point(0);
  store::lay_out(first_folder);
  const store::RunInfo shared =
      fill_folder(first_folder, first, store::Sweep{made->previous().value_or(first_folder).dir}.point(0),
                  run_options, invocation);
  for (int64_t number = 1; number < record.points; ++number) {
    if (Signals::ending_is_pending()) throw Error("the sweep was not submitted");
    const config::Config& config = sweep.points[static_cast<size_t>(number)];
    const store::RunFolder folder = record.point(number);
    store::lay_out(folder);
    if (snapshot_source(config, shared.cwd, run_options.job) != shared.snapshot_of) {
      fill_folder(folder, config, first_folder, run_options, invocation);
      continue;
    }
    // The points copy the first point's snapshot, so that all of them have the same code.
    store::RunInfo info = shared;
    info.run_id = store::new_run_id();
    keep_programs(folder, config, first_folder, invocation.env);
    if (info.snapshot_of) store::clone_snapshot(first_folder.code(), folder.code());
    freeze_program(folder, config, info, first_folder);
    finish_folder(folder, config, info, run_options);
  }
  store::write_sweep(record);
  return made;
}

ReadyRun claim_first_launch(const store::RunFolder& folder, const config::Config& config,
                            const LaunchOptions& options, const Invocation& invocation) {
  auto log = store::LaunchLog::claim(folder, 0, options.in_foreground(), invocation.argv);
  if (!log) throw Error(folder.label() + " was resumed by another process while it was being created");
  return {folder, config, std::move(*log)};
}

void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env) {
  if (config.uses_recipe() && !is_file(folder.program("run-train")))
    store::keep_program(folder, find_trainer(config, env), "run-train", peer);
  store::keep_program(folder, "/proc/self/exe", "run", peer);
  if (!config.uses_recipe()) store::keep_client(folder, peer);
}

}  // namespace run::submit
