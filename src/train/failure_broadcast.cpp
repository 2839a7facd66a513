#include "train/failure_broadcast.hpp"

namespace run::train {
namespace {

constexpr const char* kKey = "run/failed";
constexpr auto kInterval = std::chrono::seconds(1);

}  // namespace

FailureBroadcast::FailureBroadcast(c10::intrusive_ptr<c10d::Store> store,
                                   std::function<void(const std::string&)> heard)
    : store_(std::move(store)), heard_(std::move(heard)), thread_([this] { listen(); }) {}

FailureBroadcast::~FailureBroadcast() {
  {
    const std::scoped_lock lock(mutex_);
    closing_ = true;
  }
  closed_.notify_one();
  thread_.join();
}

std::string FailureBroadcast::raise(const std::string& what) {
  try {
    return store_->compareSet(kKey, std::string(), what);
  } catch (const std::exception&) {
    return what;  // the store is gone, which the others see too
  }
}

void FailureBroadcast::listen() {
  std::unique_lock lock(mutex_);
  while (!closed_.wait_for(lock, kInterval, [this] { return closing_; })) {
    try {
      if (store_->check({kKey})) return heard_(store_->get_to_str(kKey));
    } catch (const std::exception&) {
      if (!ending_) heard_("rank 0 or its launcher is gone");
      return;
    }
  }
}

}  // namespace run::train
