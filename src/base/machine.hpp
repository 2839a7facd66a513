#pragma once

#include <algorithm>
#include <string>

#include "base/units.hpp"

// What the supervisor, the coordinator and the worker have in common as state machines. Each has
//
//   std::vector<Effect> handle(Time now, const Event&)    which does no I/O and reads no clock
//   Time next_wake() const                                when it must get a Tick, if nothing else happens
//
// A driver carries the effects out: base/machine_runner.hpp in `run`, and tests/simulator in simulated time.
namespace run {

// A machine's time is counted from its start.
using Time = Duration;
constexpr Time kNever = Time::max();

// The event that tells a machine that time has passed.
struct Tick {
  Duration late{};  // how long the process was stalled or suspended beyond the machine's wake-up time
};

// The event of a signal to the machine's own process.
struct Signalled {
  int signal = 0;
};

// The effect that prints a line for the user.
struct Note {
  std::string text;
  bool is_warning = false;
};

// A machine's clock. It does not count the time for which the process was stalled, so that no time-out
// expires just because Slurm has suspended the job.
class AwakeClock {
 public:
  // Returns the Tick that is due, if one is. `elapsed` is the real time since the machine's start.
  std::optional<Tick> advance(Duration elapsed, Time next_wake) {
    const Time real = elapsed - overslept_;
    now_ = std::max(now_, std::min(real, next_wake));
    if (real < next_wake) return std::nullopt;
    overslept_ += real - now_;
    return Tick{real - now_};
  }

  Time now() const { return now_; }

 private:
  Time now_{};
  Duration overslept_{};
};

// Combines lambdas into one visitor for std::visit.
template <typename... Handlers>
struct Overloaded : Handlers... {
  using Handlers::operator()...;
};

}  // namespace run
