#include "worker/save_guard.hpp"

#include <algorithm>
#include <csignal>
#include <thread>

#include "base/log.hpp"

namespace run::worker {
namespace {

constexpr Duration kBetweenFiles{500};
constexpr Duration kBetweenLooks{20};

void signal_each(const std::vector<ProcessInfo>& processes, int signal) {
  for (const ProcessInfo& process : processes) {
    if (current_state(process)) kill(process.pid, signal);
  }
}

// A process takes a moment to stop, and one that waits for its disk may take long.
void pause_briefly(const std::vector<ProcessInfo>& processes) {
  signal_each(processes, SIGSTOP);
  const auto is_active = [](const ProcessInfo& process) {
    const auto now = current_state(process);
    return now && now->state != 'T' && now->state != 'Z';
  };
  for (const auto until = Clock::now() + kBetweenLooks;
       std::ranges::any_of(processes, is_active) && Clock::now() < until;)
    std::this_thread::sleep_for(Duration(1));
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
  timer_.reset();
  if (Clock::now() >= deadline) return send();
  if (!is_saving()) {
    pause_briefly(targets);
    const bool is_safe = targets.empty() || !is_saving();
    if (is_safe) send();
    signal_each(targets, SIGCONT);
    if (is_safe) return;
  }
  timer_ = loop_.after(kBetweenLooks, [=, this] { after_save(deadline, targets, send); });
}

}  // namespace run::worker
