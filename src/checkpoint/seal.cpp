#include "checkpoint/seal.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "checkpoint/receipts.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {
namespace {

constexpr uintmax_t kLargestCopy = uintmax_t{64} << 20;
constexpr mode_t kWritableByOthers = S_IWGRP | S_IWOTH;

// `staging` is a canonical path.
void settle_link(const fs::path& staging, const fs::path& link) {
  std::error_code dangling;
  const fs::path target = fs::canonical(link, dangling);
  if (dangling) return;
  const fs::path checkpoints = staging.parent_path();
  const fs::path draft = scratch_path(checkpoints);
  if (is_within(target, staging)) {
    create_link(target.lexically_relative(link.parent_path()), draft);
  } else if (is_within(target, checkpoints) && target != checkpoints && target.parent_path() != checkpoints) {
    copy_tree(target, draft, CopyMode::kHardLinks);
  } else if (is_file(target) && fs::file_size(target) <= kLargestCopy) {
    copy_tree(target, draft, CopyMode::kBytes);
  } else {
    return;
  }
  fs::remove(link);  // a folder cannot be renamed over a link
  rename_path(draft, link);
}

// The program's umask may let anyone change a file that the next attempt will unpickle.
void protect(const fs::path& path, const FileInfo& info) {
  if ((info.st_mode & kWritableByOthers) != 0 && (S_ISDIR(info.st_mode) || info.st_nlink == 1))
    chmod(path.c_str(), info.st_mode & ~kWritableByOthers);
}

}  // namespace

SealedFiles seal(const fs::path& staging) {
  if (examine(staging / kManifestName)) {
    throw Error(fmt::format("a checkpoint cannot hold a {} of its own", kManifestName),
                "rename the file, or put it into a subfolder");
  }
  check_receipts(staging);
  const fs::path dir = fs::canonical(staging);
  for (const TreeEntry& entry : list_tree(dir)) {
    if (S_ISLNK(entry.info.st_mode)) settle_link(dir, dir / entry.name);
  }
  if (const auto info = examine(dir)) protect(dir, *info);
  SealedFiles sealed;
  for (const auto& [name, info] : list_tree(dir)) {
    const fs::path path = dir / name;
    // NFS shows a deleted file under this name for as long as it is open.
    if (name.filename().native().starts_with(".nfs0")) continue;
    const bool leads_outside = S_ISLNK(info.st_mode) && is_file(path) && !is_within(fs::canonical(path), dir);
    if (leads_outside) sealed.outside_links.push_back(name);
    if (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)) {
      protect(path, info);
      sync_path(path);
    }
    // The size is the one that was read, since NFS may remember an earlier one.
    if (S_ISREG(info.st_mode) || leads_outside) sealed.files[name] = store::hash_file(path);
  }
  return sealed;
}

}  // namespace run::checkpoint
