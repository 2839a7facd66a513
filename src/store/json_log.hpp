#pragma once

#include "base/files.hpp"
#include "base/json.hpp"

namespace run::store {

// An append-only file of JSON Lines. It has one writer at a time: NFS has no atomic append.
class JsonLog {
 public:
  // Starts on a new line if a crash left the last line incomplete.
  explicit JsonLog(fs::path path);

  const fs::path& path() const { return path_; }
  void append(const Json& line);
  void sync() const;

 private:
  fs::path path_;
  Fd file_;
  bool line_is_incomplete_ = false;
};

}  // namespace run::store
