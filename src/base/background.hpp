#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <thread>

#include "base/error.hpp"
#include "base/loop.hpp"

namespace run {

// Does slow work in order on a thread of its own, so that a stalled disk does not stall the loop.
class Background {
 public:
  using Work = std::function<void()>;
  using Then = std::function<void(const std::optional<Error>&)>;

  explicit Background(Loop& loop);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();  // finishes the work that is left

  // `then` is called from the loop, with whatever the work threw.
  void post(Work work, Then then = nullptr);

 private:
  struct Task {
    Work work;
    Then then;
    std::optional<Error> error;
  };

  void work_off();
  void deliver();

  Fd wake_;
  Loop::Handle watch_;
  std::mutex mutex_;
  std::condition_variable posted_;
  std::deque<Task> waiting_;
  std::deque<Task> done_;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace run
