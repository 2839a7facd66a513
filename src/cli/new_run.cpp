#include "cli/new_run.hpp"

#include <fmt/format.h>

#include "base/process.hpp"
#include "cli/code.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "config/training.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "plan/setup.hpp"

namespace run::cli {
namespace {

fs::path find_trainer(const config::Config& config, const Env& env) {
  fs::path beside = own_program().parent_path() / "run-train";
  if (is_file(beside)) return beside;
  if (const auto found = find_program("run-train", env)) return *found;
  config.reject("run.command", "run.command is not set, and there is no run-train beside run or on PATH",
                "set run.command to your own program, or build run-train, which needs LibTorch");
}

// A line that bash cannot parse would swallow those after it, and be blamed on the one before.
void check_syntax(const config::Config& config, const char* key) {
  const plan::Placeholders placeholders =
      plan::placeholders_for(config, {}, {.run_dir = "x", .local_dir = "x"});
  size_t number = 0;
  for (const std::string& line : config.list(key)) {
    ++number;
    const Output bash = capture({"bash", "-O", "extglob", "-n", "-c", placeholders.fill_shell(line, key)}, {},
                                std::chrono::minutes(1));
    if (bash.exit.ok() && bash.err.empty()) continue;
    config.reject(key,
                  fmt::format("{} line {} is not whole bash: {}\n  {}", key, number, line,
                              split(bash.err, '\n').front()),
                  "each item must stand alone; put an if or a loop into one item");
  }
}

}  // namespace

void check_config(const config::Config& config, int64_t world_size) {
  config::check_rules(config, world_size);
  plan::check_ranks(config);
  future_script(config);
}

void check_surroundings(const config::Config& config, const Env& env) {
  config::check_required_env(config, env);
  config::check_inputs(config);
  for (const char* key : {plan::kJobSetup, plan::kNodeSetup, plan::kRankSetup}) check_syntax(config, key);
}

std::string script_for(const config::Config& config, const store::RunFolder& folder,
                       const fs::path& work_dir) {
  return plan::render_script(plan::plan_job(config, {folder.dir, folder.job_log(), work_dir}));
}

std::string future_script(const config::Config& config) {
  const store::RunFolder folder{fs::path(config.text("run.root")) / config.text("run.name") / "run_N"};
  const fs::path cwd = fs::current_path();
  return script_for(
      config, folder,
      store::RunInfo{.cwd = cwd, .snapshot_of = snapshot_source(config, cwd, true)}.work_dir(folder));
}

std::unique_ptr<store::NewRun> create_run(const config::Config& config, bool job,
                                          const Invocation& invocation) {
  config::check_first_weights(config);
  auto run = std::make_unique<store::NewRun>(config.text("run.root"), config.text("run.name"));
  const store::RunFolder& folder = run->folder();
  store::RunInfo info = store::RunInfo::now(config.text("run.name"), invocation.argv);
  info.snapshot_of = snapshot_source(config, info.cwd, job);
  keep_programs(folder, config, run->previous(), invocation.env);
  freeze_code(folder, config, info, run->previous(), invocation.env);
  replace_file(folder.config(), config::to_toml(config));
  replace_file(folder.script(), script_for(config, folder, info.work_dir(folder)));
  store::write_info(folder, info);
  return run;
}

void keep_programs(const store::RunFolder& folder, const config::Config& config,
                   const std::optional<store::RunFolder>& peer, const Env& env) {
  if (config.uses_recipe() && !is_file(folder.program("run-train")))
    store::keep_program(folder, find_trainer(config, env), "run-train", peer);
  store::keep_program(folder, "/proc/self/exe", "run", peer);
  if (!config.uses_recipe()) store::keep_client(folder);
}

}  // namespace run::cli
