#pragma once

#include <atomic>
#include <functional>
#include <string>
#include <thread>
#include <torch/csrc/distributed/c10d/Store.hpp>

namespace run::train {

// Tells all ranks, through their store, that one has failed. It is used where there is no worker, because
// other launchers may not end the remaining ranks, and NCCL may not notice that a peer has gone.
class FailureBroadcast {
 public:
  // `heard` is called from a background thread, with a description of the failure.
  FailureBroadcast(c10::intrusive_ptr<c10d::Store> store, std::function<void(const std::string&)> heard);

  // Returns the first cause, which may be another rank's.
  std::string raise(const std::string& what);
  // After this call, it is not a failure if the store closes.
  void expect_end() { ending_ = true; }

 private:
  void listen(const std::stop_token& stop);

  c10::intrusive_ptr<c10d::Store> store_;
  std::function<void(const std::string&)> heard_;
  std::atomic<bool> ending_ = false;
  std::jthread thread_;  // comes last, so that it ends before the other members are destroyed
};

}  // namespace run::train
