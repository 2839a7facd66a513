#pragma once

#include <algorithm>
#include <atomic>
#include <thread>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/units.hpp"

namespace run {

// Returns the pause after this many failures in a row: 1 s, 2 s, 4 s and so on.
inline Duration back_off(int failures, Duration longest) {
  return std::min<Duration>(std::chrono::seconds(1 << std::clamp(failures - 1, 0, 20)), longest);
}

// Tries the work again after an Error, since a shared file system may fail for a while. It sleeps, so it is
// not for an event loop. It throws the last error once the retries are used up, or another thread sets
// `give_up`.
template <typename Work>
auto with_retries(int retries, const std::atomic<bool>& give_up, const Work& work) {
  for (int failures = 1;; ++failures) {
    try {
      return work();
    } catch (const Error& error) {
      if (failures > retries || give_up) throw;
      const Duration pause = back_off(failures, Duration::max());
      warn("{}; trying again in {}", error.what(), format_duration(pause));
      for (const auto until = Clock::now() + pause; Clock::now() < until && !give_up;)
        std::this_thread::sleep_for(Duration(50));
    }
  }
}

}  // namespace run
