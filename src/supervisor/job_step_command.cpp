#include "supervisor/job_step_command.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/socket.hpp"
#include "config/toml.hpp"

namespace run::supervisor {
namespace {

// A worker that fails before it has a coordinator can only print why.
std::optional<Error> first_error_in(const std::string& output) {
  constexpr std::string_view kError = "error: ";
  constexpr std::string_view kHint = "  hint: ";
  const Strings lines = split(output, '\n');
  for (size_t i = 0; i < lines.size(); ++i) {
    if (!lines[i].starts_with(kError)) continue;
    const bool has_hint = i + 1 < lines.size() && lines[i + 1].starts_with(kHint);
    return Error(lines[i].substr(kError.size()), has_hint ? lines[i + 1].substr(kHint.size()) : "");
  }
  return std::nullopt;
}

}  // namespace

Launcher::Launcher(const Context& run, Strings command)
    : run_(run),
      command_(std::move(command)),
      listener_(
          try_listen(0, run.allocation.job_id ? std::nullopt : std::optional(resolve("127.0.0.1").front()))),
      address_{.port = address_of(listener_).port(), .secret = random_hex(16)},
      env_(run.env) {
  env_[protocol::SupervisorAddress::kVariable] = address_.value();
  env_[protocol::kRunIdVariable] = run.run_id;
  constexpr size_t kLongestVariable = size_t{64} << 10;  // half of what Linux allows
  const std::string text = config::to_toml(run.config);
  env_[protocol::kConfigVariable] = text.size() <= kLongestVariable ? text : "";
}

// The command ends in `run worker DIR`, and srun takes the last of two equal options.
Strings Launcher::with_options(const Strings& options, int attempt) const {
  constexpr ptrdiff_t kWorkerWords = 3;
  Strings command = command_;
  if (std::ssize(command) > kWorkerWords && fs::path(command.front()).filename() == "srun")
    command.insert(command.end() - kWorkerWords, options.begin(), options.end());
  command.push_back(fmt::format("--attempt={}", attempt));
  return command;
}

Command Launcher::command_for(int attempt) {
  std::error_code no_log;
  const auto size = fs::file_size(run_.folder.job_log(), no_log);
  log_start_ = no_log ? 0 : static_cast<off_t>(size);
  Strings options;
  if (!nodes_.empty()) options.push_back("--nodelist=" + join(nodes_, ","));
  if (overlaps_) options.insert(options.end(), {"--overlap", "--mem=0"});
  return {.argv = with_options(options, attempt), .env = env_, .death_signal = SIGTERM};
}

const char* Launcher::cause_in(const std::string& said) const {
  if (contains(said, "Unable to contact slurm controller") ||
      (contains(said, "Socket timed out") && !contains(said, "Task launch")))
    return cause::kController;
  if (!contains(said, "Unable to create step")) return cause::kLaunch;
  if (overlaps_) return cause::kController;  // it still counts the old step
  // Slurm 22.05 starts a requeued job without its GPUs if a dead node was the last to leave it.
  return run_.allocation.batch && run_.allocation.life > 0 ? cause::kAllocation : cause::kLaunch;
}

Fault Launcher::explain_silence(const std::string& detail) const {
  const std::string output = tail_of(run_.folder.job_log(), log_start_);
  const Error error = first_error_in(output).value_or(Error(""));
  const std::string cause = cause_in(last_lines(output, 4));
  const std::string why =
      cause == cause::kAllocation ? "Slurm refused it a step in the requeued job" : error.what();
  return {.cause = cause,
          .host = host_name(),
          .detail = detail + (why.empty() ? ", and no worker said why" : ": " + why),
          .hint = error.hint(),
          .log_tail = last_lines(output, 12),
          .log = run_.folder.job_log().filename()};
}

void Launcher::tidy(int attempt, const Strings& nodes) const {
  Strings command =
      with_options({"--nodelist=" + join(nodes, ","), fmt::format("--nodes={}", nodes.size()),
                    fmt::format("--ntasks={}", nodes.size()), "--ntasks-per-node=1", "--overlap", "--mem=0"},
                   attempt);
  command.emplace_back("--tidy");
  capture(command, env_, std::chrono::seconds(10));
}

}  // namespace run::supervisor
