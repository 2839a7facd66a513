#pragma once

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::worker {

// The scratch folder that a node's ranks share, on the node's own disk. Its owner removes it, unless it is
// kept for the next attempt.
class LocalDir {
 public:
  // `secret` is the same for all workers that are to share it, and cannot be guessed by others.
  LocalDir(const std::string& secret, const std::string& node, bool owner, const Env& env);
  LocalDir(const LocalDir&) = delete;
  LocalDir& operator=(const LocalDir&) = delete;
  ~LocalDir();

  const fs::path& path() const { return path_; }
  void keep() { owned_ = false; }

  // Whether setup.node has run here.
  bool is_set_up() const { return is_file(marker()); }
  void mark_set_up() const;

 private:
  fs::path marker() const { return path_ / ".run-set-up"; }

  fs::path path_;
  bool owned_;
};

}  // namespace run::worker
