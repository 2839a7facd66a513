#include "checkpoint/seal.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/parallel.hpp"
#include "checkpoint/catalog.hpp"
#include "checkpoint/receipts.hpp"
#include "checkpoint/staging.hpp"

namespace run::checkpoint {
namespace {

constexpr uintmax_t kLargestCopy = uintmax_t{64} << 20;
constexpr mode_t kWritableByOthers = S_IWGRP | S_IWOTH;

// Returns nothing for a dangling link. A link may point into the staging folder of an earlier save, which has
// been renamed since; then the target is looked up in that save's checkpoint.
std::optional<fs::path> target_of(const fs::path& checkpoints, const fs::path& link) {
  std::error_code dangling;
  fs::path target = fs::canonical(link, dangling);
  if (!dangling) return target;
  const fs::path named = fs::weakly_canonical(link.parent_path() / fs::read_symlink(link), dangling);
  const fs::path relative = named.lexically_relative(checkpoints);
  const auto step = dangling ? std::nullopt : step_of_staging_path(relative);
  if (!step) return std::nullopt;
  const fs::path within = named.lexically_relative(checkpoints / *relative.begin());
  target = fs::canonical(checkpoints / name_of_step(*step) / within, dangling);
  return dangling ? std::nullopt : std::optional(target);
}

// If `from` is a whole checkpoint, the checkpoints nested in it are left out. Otherwise each checkpoint would
// contain all earlier ones.
void link_files(const fs::path& from, const fs::path& to) {
  copy_tree(from, to, CopyMode::kHardLinks);
  if (!examine(from / kManifestName)) return;
  for (const std::string& name : list_dir(to)) {
    if (examine(to / name / kManifestName)) remove_tree(to / name);
  }
}

// `staging` is a canonical path.
void make_link_durable(const fs::path& staging, const fs::path& link) {
  const fs::path checkpoints = staging.parent_path();
  const auto target = target_of(checkpoints, link);
  if (!target) return;
  const fs::path draft = scratch_path(checkpoints);
  if (is_within(*target, staging)) {
    create_link(target->lexically_relative(link.parent_path()), draft);
  } else if (is_within(*target, checkpoints) && target != checkpoints) {
    link_files(*target, draft);
  } else if (is_file(*target) && fs::file_size(*target) <= kLargestCopy) {
    copy_tree(*target, draft, CopyMode::kBytes);
  } else {
    return;
  }
  fs::remove(link);  // a folder cannot be renamed over a link
  rename_path(draft, link);
}

// Replaces a hard link by a copy, because the program may rewrite the file in place under its other name.
void break_hard_link(const fs::path& staging, const fs::path& file) {
  const fs::path draft = scratch_path(staging.parent_path());
  copy_tree(file, draft, CopyMode::kBytes);
  rename_path(draft, file);
}

// The program's umask may let anyone change a file that the next attempt will unpickle.
void remove_shared_write(const fs::path& path, const FileInfo& info) {
  if ((info.st_mode & kWritableByOthers) != 0 && (S_ISDIR(info.st_mode) || info.st_nlink == 1))
    chmod(path.c_str(), info.st_mode & ~kWritableByOthers);
}

using Receipts = std::map<std::string, WrittenParts>;

// The sizes come from reading the files, since NFS may have cached older ones.
std::map<std::string, store::Digest> hash_and_check(protocol::HashFiles request, const Receipts& receipts,
                                                    const Hasher& hash) {
  for (protocol::FileToHash& file : request.files) {
    if (receipts.contains(file.name)) file.part_ends = receipts.at(file.name).ends;
  }
  std::map<std::string, store::Digest> digests;
  std::map<std::string, Strings> parts;
  for (size_t index = 0; const protocol::FileHash& found : hash(request)) {
    const std::string& name = request.files[index++].name;
    digests[name] = {found.size, found.hash};
    if (!found.parts.empty()) parts[name] = found.parts;
  }
  for (const auto& [name, written] : receipts) check_parts(name, written, parts[name]);
  return digests;
}

}  // namespace

SealedFiles seal(const fs::path& staging, bool has_receipts, const Hasher& hash) {
  if (examine(staging / kManifestName)) {
    throw Error(fmt::format("a checkpoint cannot hold a {} of its own", kManifestName),
                "rename the file, or put it into a subfolder");
  }
  const Receipts receipts = has_receipts ? take_receipts(staging) : Receipts();
  const fs::path dir = fs::canonical(staging);
  for (const auto& [name, info] : list_tree(dir)) {
    if (S_ISLNK(info.st_mode)) make_link_durable(dir, dir / name);
    if (S_ISREG(info.st_mode) && info.st_nlink > 1 && static_cast<uintmax_t>(info.st_size) <= kLargestCopy)
      break_hard_link(dir, dir / name);
  }
  if (const auto info = examine(dir)) remove_shared_write(dir, *info);
  SealedFiles sealed;
  protocol::HashFiles request{.dir = staging, .sync = true};
  std::vector<fs::path> folders;
  for (const auto& [name, info] : list_tree(dir)) {
    const fs::path path = dir / name;
    // NFS shows a deleted file under this name for as long as it is open.
    if (name.filename().native().starts_with(".nfs0")) continue;
    const bool leads_outside = S_ISLNK(info.st_mode) && is_file(path) && !is_within(fs::canonical(path), dir);
    if (leads_outside) sealed.outside_links.push_back(name);
    if (S_ISDIR(info.st_mode) || S_ISREG(info.st_mode)) remove_shared_write(path, info);
    if (S_ISDIR(info.st_mode)) folders.push_back(path);
    if (S_ISREG(info.st_mode)) sealed.written = std::max(sealed.written, modification_time(info));
    if (S_ISREG(info.st_mode) || leads_outside)
      request.files.push_back(
          {name, leads_outside ? fs::file_size(path) : static_cast<uint64_t>(info.st_size)});
  }
  sealed.files = hash_and_check(std::move(request), receipts, hash);
  for_each_index(folders.size(), [&](size_t index) { sync_path(folders[index]); });
  return sealed;
}

}  // namespace run::checkpoint
