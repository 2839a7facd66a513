#pragma once

#include <chrono>
#include <functional>
#include <future>
#include <thread>

namespace run::train {

// Runs one piece of work at a time, on a thread of its own.
class AsyncTask {
 public:
  AsyncTask() = default;
  AsyncTask(const AsyncTask&) = delete;
  AsyncTask& operator=(const AsyncTask&) = delete;

  // Work is still running here only if something has failed, and the ranks must then exit soon. So we wait
  // for a moment and then abandon the work, which is why it must own everything that it uses.
  ~AsyncTask() {
    if (!thread_.joinable()) return;
    if (is_done(std::chrono::seconds(3))) {
      thread_.join();
    } else {
      thread_.detach();
    }
  }

  void start(std::function<void()> work) {
    finish();
    std::packaged_task<void()> task(std::move(work));
    result_ = task.get_future();
    thread_ = std::thread(std::move(task));
  }

  // These throw what the work threw.
  void finish() {
    if (!thread_.joinable()) return;
    thread_.join();
    result_.get();
  }
  bool try_finish() {
    if (thread_.joinable() && !is_done({})) return false;
    finish();
    return true;
  }

 private:
  bool is_done(std::chrono::seconds wait) const {
    return result_.wait_for(wait) == std::future_status::ready;
  }

  std::future<void> result_;
  std::thread thread_;
};

}  // namespace run::train
