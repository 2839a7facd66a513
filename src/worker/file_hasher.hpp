#pragma once

#include <atomic>

#include "base/background.hpp"
#include "protocol/messages.hpp"

namespace run::worker {

// Reads this worker's share of a checkpoint's files. It does not belong to an attempt, since a save is still
// committed after its ranks have gone.
class FileHasher {
 public:
  using Report = std::function<void(const protocol::Message&)>;

  // While its reads make progress, it reports that after each `interval`.
  FileHasher(Loop& loop, Duration interval, Report report)
      : loop_(loop), interval_(interval), report_(std::move(report)), background_(loop) {}
  FileHasher(const FileHasher&) = delete;
  FileHasher& operator=(const FileHasher&) = delete;
  ~FileHasher() { is_closing_ = true; }

  void take(const protocol::HashFiles& request);

 private:
  void report_progress();

  Loop& loop_;
  Duration interval_;
  Report report_;
  int requests_ = 0;
  std::atomic<uint64_t> progress_ = 0;
  std::atomic<bool> is_closing_ = false;
  Loop::Handle timer_;
  Background background_;  // declared last, so that its work ends before the other members are destroyed
};

}  // namespace run::worker
