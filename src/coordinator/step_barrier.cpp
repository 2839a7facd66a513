#include "coordinator/step_barrier.hpp"

#include <algorithm>

namespace run::coordinator {

protocol::Decision agree(const protocol::Passed& all, bool stop, bool settled) {
  const int64_t call = all.calls + 1;
  if (!stop) return {call, /*checkpoint=*/all.calls > 0 && (settled || !all.idle)};
  // Some ranks never call step. They would wait in a collective for the ranks that stop, so use the signal.
  if (all.calls > 0 && all.idle && settled) return {.call = call, .signal = true};
  return {call, /*checkpoint=*/true, /*stop=*/true, /*signal=*/all.calls == 0};
}

void StepBarrier::note_step(Time now, int64_t step) {
  step_ = step;
  if (first_step_at_) return;
  first_step_at_ = now;
  plan_checkpoint(now);
}

void StepBarrier::note_commit(Time now) {
  ignored_since_.reset();
  plan_checkpoint(now);
}

void StepBarrier::ask_to_stop(Time now) {
  is_stopping_ = true;
  due_ = is_over_ ? kNever : now;
}

void StepBarrier::end() {
  is_over_ = true;
  due_ = kNever;
  awaited_.clear();
}

void StepBarrier::plan_checkpoint(Time now, Duration at_least) {
  if (checkpoint_every_ && !is_stopping_ && !is_over_) due_ = now + std::max(*checkpoint_every_, at_least);
}

std::optional<protocol::Fence> StepBarrier::open(Time now, const std::set<ConnectionId>& workers,
                                                 bool is_saving) {
  due_ = kNever;
  if (!awaited_.empty() || workers.empty()) return std::nullopt;
  // Skip a timed checkpoint during a save, or while the ranks make no steps: unread decisions would pile up.
  if (!is_stopping_ && (is_saving || ignored_since_ == step_)) {
    plan_checkpoint(now, retry_);
    return std::nullopt;
  }
  awaited_ = workers;
  passed_ = {};
  return protocol::Fence{is_stopping_};
}

std::optional<StepBarrier::Result> StepBarrier::add(Time now, ConnectionId worker,
                                                    const protocol::Passed& passed) {
  constexpr Duration kFirstStepSpread = std::chrono::seconds(3);
  constexpr Duration kAskAgain{50};
  if (awaited_.erase(worker) == 0) return std::nullopt;
  passed_ = {std::max(passed_.calls, passed.calls), passed_.idle ? passed_.idle : passed.idle,
             passed_.saving || passed.saving};
  if (!awaited_.empty()) return std::nullopt;
  // One rank's save may need the others, so none gets the signal while any of them is saving.
  if (is_stopping_ && passed_.calls == 0 && passed_.saving) {
    due_ = now + kAskAgain;
    return std::nullopt;
  }
  const bool settled = first_step_at_ && now - *first_step_at_ > kFirstStepSpread;
  const bool warns = passed_.calls > 0 && passed_.idle && settled && !std::exchange(has_warned_, true);
  if (is_stopping_) end();
  ignored_since_ = step_;
  plan_checkpoint(now, retry_);  // in case the program ignores this decision
  return Result{agree(passed_, is_stopping_, settled), warns ? passed_.idle : std::nullopt};
}

}  // namespace run::coordinator
