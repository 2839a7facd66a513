#pragma once

#include <future>
#include <mutex>

#include "base/background.hpp"
#include "checkpoint/hashing.hpp"

namespace run::coordinator {

// Lets the thread that commits checkpoints hand the reading of their files to the workers, through the event
// loop, and wait for the result.
class HashingByWorkers {
 public:
  using Ask = std::function<void(const protocol::HashFiles&)>;

  // `ask` is called from the loop.
  HashingByWorkers(Loop& loop, Ask ask) : ask_(std::move(ask)), to_loop_(loop) {}

  // This is a checkpoint::Hasher. It reads a file itself only if no worker is left to answer for it, so that
  // a finished save is committed even though a node has been lost since.
  std::vector<protocol::FileHash> hash(const protocol::HashFiles& request);

  void answer(protocol::FileHashes result);
  // Call this when the loop will not run again.
  void close();

 private:
  protocol::FileHashes wait_for_workers(const protocol::HashFiles& request);

  Ask ask_;
  std::mutex mutex_;
  std::optional<std::promise<protocol::FileHashes>> awaited_;
  bool is_closed_ = false;
  Background to_loop_;
};

}  // namespace run::coordinator
