#include "supervisor/job_step_command.hpp"

#include <fmt/format.h>

#include "base/random.hpp"
#include "base/socket.hpp"
#include "config/toml.hpp"
#include "layout/hostlist.hpp"
#include "plan/slot.hpp"

namespace run::supervisor {

Strings helper_step_options(size_t nodes, const Env& env) {
  Strings options{fmt::format("--nodes={}", nodes), fmt::format("--ntasks={}", nodes), "--ntasks-per-node=1",
                  "--overlap", "--mem=0"};
  // On Slingshot, a job step on several nodes reserves a share of each network card, which the ranks then
  // lack. Other networks ignore this option, but Slurm 22.05 refuses it on Slingshot.
  if (nodes > 1 && !contains(capture({"srun", "--version"}, env, slurm::kControllerTimeout).out, " 22.05"))
    options.emplace_back("--network=no_vni");
  return options;
}

JobStepCommand::JobStepCommand(const Context& run, Strings command)
    : run_(run),
      command_(std::move(command)),
      listener_(
          try_listen(0, run.allocation.job_id ? std::nullopt : std::optional(resolve("127.0.0.1").front()))),
      address_{.port = address_of(listener_).port(), .secret = random_hex(16)},
      env_(run.env) {
  env_[protocol::SupervisorAddress::kVariable] = address_.value();
  env_[protocol::kRunIdVariable] = run.run_id;
  // With OOMKillStep, a rank that runs out of memory would take its worker along, which could not say why.
  if (run.allocation.job_id) env_["SLURM_OOM_KILL_STEP"] = "0";
  constexpr size_t kLongestVariable = size_t{64} << 10;  // half of what Linux allows
  const std::string text = config::to_toml(run.config);
  env_[protocol::kConfigVariable] = text.size() <= kLongestVariable ? text : "";
}

// Inserts the options just before the final `run worker DIR`. If an option is given twice, srun uses the
// last.
Strings JobStepCommand::with_options(const Strings& options, int attempt) const {
  constexpr ptrdiff_t kWorkerWords = 3;
  Strings command = command_;
  if (std::ssize(command) > kWorkerWords && fs::path(command.front()).filename() == "srun")
    command.insert(command.end() - kWorkerWords, options.begin(), options.end());
  command.push_back(fmt::format("--attempt={}", attempt));
  return command;
}

Command JobStepCommand::for_attempt(int attempt, const Strings& nodes, bool overlaps) const {
  Strings options;
  const plan::Slot slot = plan::Slot::from(env_);
  const std::string hosts = nodes.empty() ? slot.nodes : layout::compress_hosts(nodes);
  if (!hosts.empty()) options.push_back("--nodelist=" + hosts);
  if (!nodes.empty() && std::ssize(nodes) < run_.config.integer("resources.nodes")) {
    options.push_back(fmt::format("--nodes={}", nodes.size()));
    options.push_back(fmt::format("--ntasks={}", std::ssize(nodes) * run_.config.tasks_per_node()));
  }
  if (overlaps || slot.count > 1) options.insert(options.end(), {"--overlap", "--mem=0"});
  return {.argv = with_options(options, attempt), .env = env_, .death_signal = SIGTERM};
}

void JobStepCommand::mark_log() {
  std::error_code no_log;
  const auto size = fs::file_size(run_.folder.job_log(), no_log);
  log_start_ = no_log ? 0 : static_cast<off_t>(size);
}

void JobStepCommand::tidy(int attempt, const Strings& nodes) const {
  Strings options = helper_step_options(nodes.size(), env_);
  options.push_back("--nodelist=" + layout::compress_hosts(nodes));
  Strings command = with_options(options, attempt);
  command.emplace_back("--tidy");
  capture(command, env_, std::chrono::seconds(10));
}

}  // namespace run::supervisor
