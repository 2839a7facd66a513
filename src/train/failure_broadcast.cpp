#include "train/failure_broadcast.hpp"

#include <condition_variable>
#include <mutex>

namespace run::train {
namespace {

constexpr const char* kKey = "run/failed";
constexpr auto kInterval = std::chrono::seconds(1);

}  // namespace

FailureBroadcast::FailureBroadcast(c10::intrusive_ptr<c10d::Store> store,
                                   std::function<void(const std::string&)> heard)
    : store_(std::move(store)),
      heard_(std::move(heard)),
      thread_([this](const std::stop_token& stop) { listen(stop); }) {}

std::string FailureBroadcast::raise(const std::string& what) {
  try {
    return store_->compareSet(kKey, std::string(), what);
  } catch (const std::exception&) {
    return what;  // the store is gone, which the others see too
  }
}

void FailureBroadcast::listen(const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any pause;  // only `stop` wakes it early
  while (!pause.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    try {
      if (store_->check({kKey})) return heard_(store_->get_to_str(kKey));
    } catch (const std::exception&) {
      if (!ending_) heard_("rank 0 or its launcher is gone");
      return;
    }
  }
}

}  // namespace run::train
