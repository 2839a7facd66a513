#pragma once

#include <fmt/format.h>

#include <algorithm>
#include <functional>
#include <stdexcept>
#include <vector>

#include "base/machine.hpp"

namespace run::simulator {

using namespace std::chrono_literals;
using Action = std::function<void()>;

// An invariant does not hold.
class Violation : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// Owns simulated time and the only source of chance, so that one seed always gives the same history.
class Scheduler {
 public:
  Scheduler(uint64_t seed, bool is_tracing) : state_(seed), is_tracing_(is_tracing) {}

  Time now() const { return now_; }
  int64_t events() const { return events_; }

  void after(Duration delay, Action action) {
    queue_.push_back({now_ + delay, order_++, std::move(action)});
    std::ranges::push_heap(queue_, std::greater(), &Entry::key);
  }

  void run_next() {
    std::ranges::pop_heap(queue_, std::greater(), &Entry::key);
    const Entry entry = std::move(queue_.back());
    queue_.pop_back();
    now_ = entry.time;
    ++events_;
    entry.action();
  }

  // SplitMix64, since the standard library's distributions differ from one implementation to the next.
  int below(int64_t limit) {
    if (limit <= 0) throw std::logic_error("there is nothing to choose from");
    uint64_t bits = state_ += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return static_cast<int>((bits ^ (bits >> 31)) % static_cast<uint64_t>(limit));
  }
  bool one_in(int count) { return below(count) == 0; }
  Duration between(Duration least, Duration most) {
    return least + Duration(below((most - least).count() + 1));
  }
  template <typename Items>
  auto pick(const Items& items) {
    return items[static_cast<size_t>(below(std::ssize(items)))];
  }

  bool is_tracing() const { return is_tracing_; }
  template <typename... Args>
  void trace(fmt::format_string<Args...> format, Args&&... args) const {
    if (!is_tracing_) return;
    fmt::print("{:10.3f}  {}\n", std::chrono::duration<double>(now_).count(),
               fmt::format(format, std::forward<Args>(args)...));
  }

 private:
  struct Entry {
    Time time;
    uint64_t order;
    Action action;

    std::pair<Time::rep, uint64_t> key() const { return {time.count(), order}; }
  };

  std::vector<Entry> queue_;
  Time now_{};
  uint64_t order_ = 0;
  int64_t events_ = 0;
  uint64_t state_;
  bool is_tracing_;
};

}  // namespace run::simulator
