#include "cli/ending.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace run::cli {

std::string quoted_log(const Fault& fault) {
  return fault.log_tail.empty() ? "" : "\n  | " + replace_all(fault.log_tail, "\n", "\n  | ");
}

int report_ending(const store::RunFolder& folder, const std::string& otherwise,
                  std::optional<int> shown_rank) {
  const store::History history = store::read_history(folder);
  const store::Attempt* attempt = history.current_attempt();
  const store::Attempt last = attempt != nullptr ? *attempt : store::Attempt{};
  const auto state = last.final_state();
  if (state == store::State::kCompleted) {
    note("completed: {}", folder.dir.string());
    return 0;
  }
  const bool failed =
      state ? state == store::State::kFailed
            : last.fault && !last.verdict && last.outcome != store::Outcome::kInterrupted && !last.stop;
  if (!failed) {
    const store::Launch* launch = history.current_launch();
    const bool local =
        attempt != nullptr ? !last.job_id : launch != nullptr && launch->local && !launch->job_id;
    const std::string log = is_file(folder.job_log()) ? "\n  log: " + folder.job_log().string() : "";
    return report(Error(fmt::format("{} did not finish: {}{}", folder.label(),
                                    state && last.verdict ? last.verdict->reason : otherwise, log),
                        fmt::format("to take it up again: run resume {}{}", shell_quote(folder.dir.string()),
                                    local ? " --local" : "")));
  }
  const Fault fault = last.first_cause() != nullptr ? *last.first_cause() : Fault{.detail = last.detail};
  std::string text = fmt::format("{} failed: {}", folder.label(), fault.detail);
  const bool seen = shown_rank && (fault.rank == shown_rank || fault.log == folder.job_log().filename());
  if (!seen) text += quoted_log(fault);
  if (last.verdict && fault.cause != cause::kSetup) text += "\n  " + last.verdict->reason;
  const fs::path log = fault.log_tail.empty() ? folder.job_log() : folder.logs() / fault.log;
  return report(Error(printable(text + "\n  log: " + log.string()), fault.hint));
}

}  // namespace run::cli
