#include "cli/new_run.hpp"

#include "base/error.hpp"
#include "base/process.hpp"
#include "base/version.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"

namespace run::cli {
namespace {

fs::path find_trainer(const config::Config& config, const Env& env) {
  fs::path beside = own_program().parent_path() / "run-train";
  if (is_file(beside)) return beside;
  if (const auto found = find_program("run-train", env)) return *found;
  config.reject("run.command", "run.command is not set, and there is no run-train beside run or on PATH",
                "set run.command to your own program, or build run-train, which needs LibTorch");
}

bool in_git_tree() {
  std::error_code error;
  for (fs::path dir = fs::current_path();; dir = dir.parent_path()) {
    if (fs::exists(dir / ".git", error)) return true;
    if (dir == dir.parent_path()) return false;
  }
}

// The commit that the current folder is at, and whether tracked files differ from it; null if git cannot say.
Json git_state(const Env& env) {
  if (!in_git_tree() || !find_program("git", env)) return nullptr;
  const Output status =
      capture({"git", "--no-optional-locks", "status", "--porcelain=v2", "--branch", "--untracked-files=no"},
              env, std::chrono::seconds(10));
  if (!status.exit.ok()) return nullptr;
  constexpr std::string_view kCommit = "# branch.oid ";
  Json state{{"commit", nullptr}, {"dirty", false}};
  for (const std::string& line : split(trim(status.out), '\n')) {
    if (line.starts_with(kCommit) && !line.ends_with("(initial)"))
      state["commit"] = line.substr(kCommit.size());
    if (!line.starts_with('#')) state["dirty"] = true;
  }
  return state;
}

}  // namespace

void check_config(const config::Config& config, int64_t world_size) {
  config::check_rules(config, world_size);
  plan::check_ranks(config);
  script_for(config, future_folder(config), "/");
}

std::string script_for(const config::Config& config, const store::RunFolder& folder, const fs::path& cwd) {
  return plan::render_script(plan::plan_job(config, {folder.dir, folder.job_log(), cwd}));
}

store::RunFolder future_folder(const config::Config& config) {
  return {fs::path(config.text("run.root")) / config.text("run.name") / "run_N"};
}

std::unique_ptr<store::NewRun> create_run(const config::Config& config, const Invocation& invocation) {
  const auto trainer =
      config.uses_recipe() ? std::optional(find_trainer(config, invocation.env)) : std::nullopt;
  const fs::path cwd = fs::current_path();
  auto run = std::make_unique<store::NewRun>(config.text("run.root"), config.text("run.name"));
  const store::RunFolder& folder = run->folder();
  replace_file(folder.config(), config::to_toml(config));
  replace_file(folder.script(), script_for(config, folder, cwd));
  run->add_program("/proc/self/exe", "run");
  if (trainer) run->add_program(*trainer, "run-train");
  store::write_info(folder, {{"name", config.text("run.name")},
                             {"created", epoch_seconds()},
                             {"host", host_name()},
                             {"cwd", cwd.string()},
                             {"argv", invocation.argv},
                             {"git", git_state(invocation.env)},
                             {"versions", {{"run", kVersion}}}});
  return run;
}

}  // namespace run::cli
