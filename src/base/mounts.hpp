#pragma once

#include <vector>

#include "base/files.hpp"

namespace run {

struct Mount {
  fs::path dir;
  std::string type;

  bool is_remote() const;
};

// Reads the kernel's table, and so asks no file system.
std::vector<Mount> mounts();

// The mount that holds the path, which must have no symbolic link in it.
Mount mount_holding(const fs::path& path);

}  // namespace run
