#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <memory>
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

  // `name` is the thread's name in /proc, of at most 15 characters.
  explicit Background(Loop& loop, const char* name = nullptr);
  Background(const Background&) = delete;
  Background& operator=(const Background&) = delete;
  ~Background();  // finishes the work that is left

  // `then` is called from the loop, with whatever the work threw.
  void post(Work work, Then then = nullptr);

  // Does the same for work that has a result. If the work throws, the error is thrown again from the loop.
  template <typename Call, typename Use>
  void call(Call work, Use use) {
    const auto result = std::make_shared<std::optional<decltype(work())>>();
    post([result, work = std::move(work)] { result->emplace(work()); },
         [result, use = std::move(use)](const std::optional<Error>& error) {
           if (error) throw Error(*error);
           if (*result) use(std::move(**result));
         });
  }

  // Returns how many pieces of work have not yet begun.
  size_t waiting();

  std::chrono::nanoseconds cpu_time();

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
