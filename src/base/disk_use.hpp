#pragma once

#include <map>

#include "base/file_tree.hpp"

namespace run {

// Adds up the disk space of files and folders. It follows no symbolic link, and counts a file with several
// hard links once.
class DiskUse {
 public:
  void add(const fs::path& path);
  void add(const DiskUse& other);

  int64_t bytes() const;
  // What removing them all would free, which leaves out the files that have a hard link elsewhere.
  int64_t bytes_to_free() const;

 private:
  struct LinkedFile {
    int64_t bytes = 0;
    nlink_t links = 0;
    nlink_t links_here = 0;
  };

  int64_t unlinked_bytes_ = 0;
  std::map<std::pair<dev_t, ino_t>, LinkedFile> linked_;
};

}  // namespace run
