#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <unordered_map>
#include <utility>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace run {

// A single-threaded event loop over descriptors and timers. It uses no CPU while nothing happens.
class Loop {
 public:
  using Callback = std::function<void()>;

  // A watch or a timer. Dropping it cancels the callback, and the callback itself may do so.
  class Handle {
   public:
    Handle() = default;
    explicit Handle(Callback cancel) : cancel_(std::move(cancel)) {}
    Handle(Handle&& other) noexcept : cancel_(std::exchange(other.cancel_, nullptr)) {}
    Handle& operator=(Handle&& other) noexcept {
      reset();
      cancel_ = std::exchange(other.cancel_, nullptr);
      return *this;
    }
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle() { reset(); }

    void reset() noexcept {
      if (cancel_) std::exchange(cancel_, nullptr)();
    }

   private:
    Callback cancel_;
  };

  Loop();

  // Calls back whenever the descriptor can be read or has failed, and if asked, when it can be written.
  // A descriptor has one watch at a time.
  [[nodiscard]] Handle watch(int fd, Callback callback, bool also_writable = false);
  [[nodiscard]] Handle after(Duration delay, Callback callback);

  // Makes the loop sleep once after this iteration, so that all events in that time share one wake-up. Timers
  // are delayed too. A time of zero cancels the sleep.
  void linger(Duration time) { linger_ = time; }

  void run_until(const std::function<bool()>& done);

 private:
  void wait_once();

  Fd epoll_;
  Duration linger_{};
  uint64_t next_id_ = 0;
  std::unordered_map<uint64_t, Callback> watches_;
  std::map<std::pair<Clock::time_point, uint64_t>, Callback> timers_;
};

}  // namespace run
