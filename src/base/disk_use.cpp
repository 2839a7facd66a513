#include "base/disk_use.hpp"

#include <unistd.h>

namespace run {

void DiskUse::add(const fs::path& path) {
  constexpr int64_t kBlockBytes = 512;
  const auto info = examine(path);
  if (!info) return;
  const int64_t bytes = info->st_blocks * kBlockBytes;
  if (S_ISDIR(info->st_mode) || info->st_nlink == 1) {
    unlinked_bytes_ += bytes;
  } else {
    ++linked_.try_emplace({info->st_dev, info->st_ino}, LinkedFile{bytes, info->st_nlink})
          .first->second.links_here;
  }
  if (!S_ISDIR(info->st_mode) || access(path.c_str(), R_OK | X_OK) != 0) return;
  for (const std::string& name : list_dir(path)) add(path / name);
}

void DiskUse::add(const DiskUse& other) {
  unlinked_bytes_ += other.unlinked_bytes_;
  for (const auto& [inode, file] : other.linked_) {
    if (const auto [own, is_new] = linked_.emplace(inode, file); !is_new)
      own->second.links_here += file.links_here;
  }
}

int64_t DiskUse::bytes() const {
  int64_t sum = unlinked_bytes_;
  for (const auto& [inode, file] : linked_) sum += file.bytes;
  return sum;
}

int64_t DiskUse::bytes_to_free() const {
  int64_t sum = unlinked_bytes_;
  for (const auto& [inode, file] : linked_) sum += file.links_here >= file.links ? file.bytes : 0;
  return sum;
}

}  // namespace run
