#include "coordinator/step_barrier.hpp"

#include <algorithm>

#include "base/log.hpp"
#include "config/training.hpp"

namespace run::coordinator {
namespace {

using namespace std::chrono_literals;

constexpr Duration kFirstStepSpread = 3s;
constexpr Duration kAskAgain = 50ms;

}  // namespace

protocol::Decision agree(const protocol::Passed& all, bool stop, bool settled) {
  const int64_t call = all.calls + 1;
  if (!stop) return {call, /*checkpoint=*/all.calls > 0 && (settled || !all.idle)};
  // Some ranks would leave, and the others wait for them in a collective.
  if (all.calls > 0 && all.idle && settled) return {.call = call, .signal = true};
  return {call, /*checkpoint=*/true, /*stop=*/true, /*signal=*/all.calls == 0};
}

StepBarrier::StepBarrier(Loop& loop, WorkerConnections& crew, const config::Config& config,
                         std::function<bool()> is_saving)
    : loop_(loop),
      crew_(crew),
      every_(config::checkpoint_interval(config).time),
      tick_(plan::Timing(config).tick),
      is_saving_(std::move(is_saving)) {}

void StepBarrier::note_step(int64_t step) {
  step_ = step;
  if (first_step_at_) return;
  first_step_at_ = Clock::now();
  plan_checkpoint();
}

void StepBarrier::note_commit() {
  unheeded_since_.reset();
  plan_checkpoint();
}

void StepBarrier::ask_to_stop() {
  stopping_ = true;
  timer_.reset();
  fence();
}

void StepBarrier::end() {
  over_ = true;
  timer_.reset();
}

void StepBarrier::plan_checkpoint(Duration at_least) {
  if (!every_ || stopping_ || over_) return;
  timer_ = loop_.after(std::max(*every_, at_least), [this] {
    // Ranks that make no steps read no decisions, which would pile up.
    if (is_saving_() || unheeded_since_ == step_) return plan_checkpoint(tick_);
    fence();
  });
}

void StepBarrier::fence() {
  if (passed_ || over_) return;
  passed_.emplace();
  answers_owed_ = crew_.size();
  crew_.for_each([](WorkerConnections::Member& member) { member.owes_answer = true; });
  crew_.broadcast(protocol::Fence{stopping_});
}

void StepBarrier::add(WorkerConnections::Member& member, const protocol::Passed& passed) {
  if (!passed_ || !std::exchange(member.owes_answer, false)) return;
  passed_->calls = std::max(passed_->calls, passed.calls);
  if (!passed_->idle) passed_->idle = passed.idle;
  passed_->saving |= passed.saving;
  if (--answers_owed_ == 0) decide();
}

void StepBarrier::decide() {
  const protocol::Passed all = std::exchange(passed_, std::nullopt).value_or(protocol::Passed{});
  // One rank's save may need the others, so none gets the signal while any of them is saving.
  if (stopping_ && all.calls == 0 && all.saving) {
    timer_ = loop_.after(kAskAgain, [this] { fence(); });
    return;
  }
  const bool settled = first_step_at_ && Clock::now() - *first_step_at_ > kFirstStepSpread;
  if (all.calls > 0 && all.idle && settled && !std::exchange(warned_, true)) {
    warn(
        "rank {} never calls step, though others do; so the ranks cannot stop together, and get "
        "recovery.stop_signal instead",
        *all.idle);
  }
  crew_.broadcast(agree(all, stopping_, settled));
  over_ |= stopping_;
  unheeded_since_ = step_;
  plan_checkpoint(tick_);  // in case the program makes nothing of this one
}

}  // namespace run::coordinator
