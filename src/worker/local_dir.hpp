#pragma once

#include "base/env.hpp"
#include "base/files.hpp"
#include "layout/layout.hpp"

namespace run::worker {

// The scratch folder that a node's ranks share, on the node's own disk. The node's first worker removes it.
class LocalDir {
 public:
  // `token` is the same for all workers of an attempt, and cannot be guessed by others.
  LocalDir(const layout::Layout& task, const std::string& token, const Env& env);
  LocalDir(const LocalDir&) = delete;
  LocalDir& operator=(const LocalDir&) = delete;
  ~LocalDir();

  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
  bool owned_;
};

}  // namespace run::worker
