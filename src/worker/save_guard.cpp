#include "worker/save_guard.hpp"

#include <algorithm>
#include <csignal>

#include "base/log.hpp"

namespace run::worker {
namespace {

constexpr Duration kBetweenFiles{500};
constexpr Duration kSaveCheckInterval{20};

void signal_each(const std::vector<ProcessInfo>& processes, int signal) {
  for (const ProcessInfo& process : processes) {
    if (current_state(process)) kill(process.pid, signal);
  }
}

}  // namespace

bool SaveGuard::is_saving() {
  const Strings before = std::exchange(open_, find_saves_());
  // A file that is opened again belongs to the next save. Then a pause may never come.
  saves_without_pause_ |=
      std::ranges::any_of(open_, [&](const std::string& one) { return closed_.contains(one); });
  for (const std::string& one : before) {
    if (!has(open_, one)) closed_.insert(one);
  }
  if (!open_.empty() && !seen_at_) note("waiting until {} has been written", open_.front());
  if (!open_.empty()) seen_at_ = Clock::now();
  return !open_.empty() || (seen_at_ && !saves_without_pause_ && Clock::now() - *seen_at_ < kBetweenFiles);
}

void SaveGuard::after_save(Clock::time_point deadline, const std::vector<ProcessInfo>& targets,
                           const Loop::Callback& send) {
  cancel();
  if (Clock::now() >= deadline) return send();
  const auto check_again = [=, this] {
    timer_ = loop_.after(kSaveCheckInterval, [=, this] { after_save(deadline, targets, send); });
  };
  if (is_saving()) return check_again();
  paused_ = targets;
  signal_each(paused_, SIGSTOP);
  once_paused(Clock::now() + kSaveCheckInterval, [=, this] {
    const bool is_safe = targets.empty() || !is_saving();
    if (is_safe) send();
    cancel();
    if (!is_safe) check_again();
  });
}

// A process takes a moment to stop, and one that waits for its disk may take long.
void SaveGuard::once_paused(Clock::time_point deadline, const Loop::Callback& then) {
  const bool is_any_active = std::ranges::any_of(paused_, [](const ProcessInfo& process) {
    const auto now = current_state(process);
    return now && now->state != 'T' && now->state != 'Z';
  });
  if (!is_any_active || Clock::now() >= deadline) return then();
  timer_ = loop_.after(Duration(1), [=, this] { once_paused(deadline, then); });
}

void SaveGuard::cancel() {
  timer_.reset();
  signal_each(std::exchange(paused_, {}), SIGCONT);
}

}  // namespace run::worker
