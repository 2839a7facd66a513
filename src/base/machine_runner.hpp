#pragma once

#include <deque>
#include <functional>

#include "base/log.hpp"
#include "base/loop.hpp"
#include "base/machine.hpp"

namespace run {

// Runs a state machine on an event loop: gives it the time, wakes it, and hands over its effects in order.
template <typename Machine>
class MachineRunner {
 public:
  using Event = Machine::Event;
  using Perform = std::function<void(const typename Machine::Effect&)>;

  MachineRunner(Loop& loop, Machine machine, Perform perform)
      : loop_(loop), machine_(std::move(machine)), perform_(std::move(perform)) {
    set_timer();
  }

  const Machine& machine() const { return machine_; }

  // An event that an effect causes waits until the machine's other effects have been carried out.
  void dispatch(Event event) {
    waiting_.push_back(std::move(event));
    if (!is_running_) run();
  }

 private:
  void run() {
    is_running_ = true;
    const auto elapsed = std::chrono::duration_cast<Duration>(Clock::now() - started_at_);
    if (const auto tick = clock_.advance(elapsed, machine_.next_wake())) waiting_.emplace_front(*tick);
    for (; !waiting_.empty(); waiting_.pop_front()) {
      for (const auto& effect : machine_.handle(clock_.now(), waiting_.front())) perform_(effect);
    }
    is_running_ = false;
    if (machine_.next_wake() != timer_set_for_) set_timer();
  }

  void set_timer() {
    timer_set_for_ = machine_.next_wake();
    timer_ = loop_.after(std::min<Duration>(timer_set_for_ - clock_.now(), std::chrono::hours(1)), [this] {
      timer_set_for_ = Time::min();
      run();
    });
  }

  Loop& loop_;
  Machine machine_;
  Perform perform_;
  Clock::time_point started_at_ = Clock::now();
  AwakeClock clock_;
  std::deque<Event> waiting_;
  bool is_running_ = false;
  Time timer_set_for_{};
  Loop::Handle timer_;
};

inline void print_note(const Note& line) { line.is_warning ? warn("{}", line.text) : note("{}", line.text); }

}  // namespace run
