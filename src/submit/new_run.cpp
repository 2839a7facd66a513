#include "submit/new_run.hpp"

#include "base/error.hpp"
#include "base/process.hpp"
#include "config/toml.hpp"
#include "config/training.hpp"
#include "plan/script.hpp"
#include "store/programs.hpp"
#include "store/snapshot.hpp"
#include "submit/evaluate.hpp"
#include "submit/freeze_code.hpp"

namespace run::submit {
namespace {

// run.json comes last.
void finish_folder(const store::RunFolder& folder, const config::Config& config, store::RunInfo& info,
                   const RunOptions& run_options) {
  if (run_options.fork != nullptr) {
    run_options.fork->copy_to(folder, config, info.run_id);
    info.parent = run_options.fork->parent();
  }
  replace_file(folder.config(), config::to_toml(config));
  replace_file(folder.script(),
               plan::render_script(job_for(config, folder, info), run_options.has_dependencies));
  store::write_info(folder, info);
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

// The check is skipped if the job waits for another run, which may still write the inputs.
void check_first_inputs(const config::Config& config, const RunOptions& run_options) {
  if (run_options.has_dependencies) return;
  config::check_inputs(config);
  config::check_first_weights(config);
}

std::unique_ptr<store::NewRun> create_run(const config::Config& config, const RunOptions& run_options,
                                          const Invocation& invocation) {
  check_first_inputs(config, run_options);
  auto run = std::make_unique<store::NewRun>(config.text("run.root"), config.text("run.name"));
  if (config.has("evaluate.config"))
    prepare_evaluations({run->folder().evaluation_template()}, config, {}, run_options, invocation);
  fill_folder(run->folder(), config, run->previous(), run_options, invocation);
  return run;
}

store::RunInfo fill_folder(const store::RunFolder& folder, const config::Config& config,
                           const std::optional<store::RunFolder>& peer, const RunOptions& run_options,
                           const Invocation& invocation) {
  store::lay_out(folder);
  store::RunInfo info = store::RunInfo::now(config.text("run.name"), invocation.argv);
  info.snapshot_of = snapshot_source(config, info.cwd, run_options.job);
  keep_programs(folder, config, peer, invocation.env);
  freeze_code(folder, config, info, peer, invocation.env);
  finish_folder(folder, config, info, run_options);
  return info;
}

void fill_with_snapshot_of(const store::RunFolder& source, store::RunInfo info,
                           const store::RunFolder& folder, const config::Config& config,
                           const RunOptions& run_options, const Env& env) {
  if (snapshot_source(config, info.cwd, run_options.job) != info.snapshot_of) {
    fill_folder(folder, config, source, run_options, {info.argv, env});
    return;
  }
  store::lay_out(folder);
  info.run_id = store::new_run_id();
  keep_programs(folder, config, source, env);
  if (info.snapshot_of) store::clone_snapshot(source.code(), folder.code());
  freeze_program(folder, config, info, source);
  finish_folder(folder, config, info, run_options);
}

void clone_folder(const store::RunFolder& source, store::RunInfo info, const store::RunFolder& folder,
                  const config::Config& config, const RunOptions& run_options) {
  store::lay_out(folder);
  info.run_id = store::new_run_id();
  store::share_program(folder, source, "run");
  if (config.uses_recipe()) store::share_program(folder, source, "run-train");
  if (info.program) store::share_program(folder, source, info.program_copy());
  if (info.snapshot_of) store::clone_snapshot(source.code(), folder.code());
  finish_folder(folder, config, info, run_options);
}

ReadyRun claim_first_launch(const store::RunFolder& folder, config::Config config,
                            const LaunchOptions& options, const Invocation& invocation) {
  auto log = store::LaunchLog::claim(folder, 0, options.in_foreground(), invocation.argv);
  if (!log) throw Error(folder.label() + " was resumed by another process while it was being created");
  return {folder, std::move(config), std::move(*log)};
}

void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env) {
  if (config.uses_recipe() && !is_file(folder.program("run-train")))
    store::keep_program(folder, find_trainer(config, env), "run-train", peer);
  store::keep_program(folder, "/proc/self/exe", "run", peer);
  if (!config.uses_recipe()) store::keep_client(folder, peer);
}

}  // namespace run::submit
