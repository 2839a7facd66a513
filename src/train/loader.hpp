#pragma once

#include <condition_variable>
#include <deque>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>

#include "run/trainer.hpp"

namespace run::train {

// Reads batches in order, ahead of their use. If reading the first batch draws from LibTorch's global
// generators, all batches are read on the caller's thread instead. Otherwise the dataset would race the model
// for random numbers, and runs would not be reproducible.
class Loader {
 public:
  using Read = std::function<Batch(int64_t index)>;

  // No two loaders that share `turn` read at the same time.
  Loader(Read read, int64_t count, size_t ahead, c10::Device device, std::mutex& turn)
      : read_(std::move(read)), count_(count), ahead_(ahead), device_(device), turn_(turn) {}

  // Returns the next batch, on the device, or throws the error from reading it.
  Batch next();

 private:
  Batch read_first();
  Batch read(int64_t index);
  Batch take();
  void read_ahead(const std::stop_token& stop, bool grad_mode);

  Read read_;
  int64_t count_;
  size_t ahead_;
  c10::Device device_;
  std::mutex& turn_;
  int64_t taken_ = 0;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<Batch> ready_;
  std::exception_ptr error_;  // is thrown after the batches that are ready
  std::jthread thread_;       // comes last, so that it ends before the other members are destroyed
};

}  // namespace run::train
