#include "cli/ending.hpp"

#include "base/error.hpp"
#include "base/log.hpp"

namespace run::cli {

int report_ending(const store::RunFolder& folder, const std::string& otherwise,
                  std::optional<int> shown_rank) {
  const store::History history = store::read_history(folder);
  const store::Attempt* attempt = history.current_attempt();
  const store::Attempt last = attempt != nullptr ? *attempt : store::Attempt{};
  if (last.outcome == store::Outcome::kCompleted) {
    note("completed: {}", folder.dir.string());
    return 0;
  }
  const std::string resume = "`run resume " + shell_quote(folder.dir.string()) +
                             (attempt != nullptr && !last.job_id ? " --local`" : "`");
  if (last.outcome == store::Outcome::kInterrupted) {
    return report(Error(fmt::format("{} did not finish: {}", folder.label(), otherwise),
                        resume + " continues from its newest checkpoint"));
  }
  const Fault fault = last.fault.value_or(Fault{.detail = last.outcome ? last.detail : otherwise});
  std::string text = fmt::format("{} failed: {}", folder.label(), fault.detail);
  if (!fault.log_tail.empty() && fault.rank != shown_rank)
    text += "\n  | " + replace_all(fault.log_tail, "\n", "\n  | ");
  const fs::path log =
      fault.rank && !fault.log_tail.empty() ? folder.rank_log(*fault.rank) : folder.job_log();
  return report(Error(text + "\n  log: " + log.string(), fault.hint));
}

}  // namespace run::cli
