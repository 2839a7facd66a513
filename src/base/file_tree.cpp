#include "base/file_tree.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"

namespace run {
namespace {

void add_entries(const fs::path& dir, const fs::path& subfolder, std::vector<TreeEntry>& entries) {
  for (const std::string& name : list_dir(dir / subfolder)) {
    const auto info = examine(dir / subfolder / name);
    if (!info) continue;
    entries.push_back({subfolder / name, *info});
    if (S_ISDIR(info->st_mode)) add_entries(dir, subfolder / name, entries);
  }
}

void copy_regular_file(const fs::path& from, const FileInfo& info, const fs::path& to) {
  const Fd copy = open_file(to, O_WRONLY | O_CREAT | O_EXCL, info.st_mode & kDirMode);
  if (!copy_bytes(open_file(from, O_RDONLY), copy) || fsync(copy.get()) != 0)
    throw_errno("cannot write " + to.string());
}

// Returns the mount's id. Unlike the device number, it tells a bind mount from the file system around it.
std::string mount_of(const fs::path& dir) {
  const Fd handle = open_file(dir, O_PATH);
  for (const std::string& line :
       split(read_file("/proc/self/fdinfo/" + std::to_string(handle.get())), '\n')) {
    if (line.starts_with("mnt_id:")) return line;
  }
  throw Error("cannot tell whether " + dir.string() + " is a mount point");
}

bool remove_within_mount(const fs::path& path, const std::string& mount) try {
  const auto info = examine(path);
  if (!info) return true;
  if (!S_ISDIR(info->st_mode)) return unlink(path.c_str()) == 0;
  if (mount_of(path) != mount) return false;
  if ((info->st_mode & S_IRWXU) != S_IRWXU) chmod(path.c_str(), S_IRWXU);
  for (const std::string& name : list_dir(path)) remove_within_mount(path / name, mount);
  return rmdir(path.c_str()) == 0;
} catch (const Error&) {
  return false;
}

}  // namespace

std::optional<FileInfo> examine(const fs::path& path) {
  FileInfo info{};
  if (lstat(path.c_str(), &info) == 0) return info;
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw_errno("cannot examine " + path.string());
}

void check_not_dangling(const fs::path& path) {
  if (examine(path) && !fs::exists(path))
    throw Error(path.string() + " is a link to a folder that is not there", "mount or create that folder");
}

double modification_time(const FileInfo& info) {
  return static_cast<double>(info.st_mtim.tv_sec) + (static_cast<double>(info.st_mtim.tv_nsec) / 1e9);
}

std::vector<TreeEntry> list_tree(const fs::path& dir) {
  std::vector<TreeEntry> entries;
  add_entries(dir, {}, entries);
  return entries;
}

void refresh_tree(const fs::path& path) {
  refresh(path);
  for (const TreeEntry& entry : list_tree(path)) refresh(path / entry.name);
}

std::optional<fs::path> first_file_in(const fs::path& dir) {
  for (const auto& [name, info] : list_tree(dir)) {
    if (!S_ISDIR(info.st_mode)) return name;
  }
  return std::nullopt;
}

void create_link(const fs::path& target, const fs::path& link) {
  if (symlink(target.c_str(), link.c_str()) != 0) throw_errno("cannot create " + link.string());
}

void copy_tree(const fs::path& from, const fs::path& to, CopyMode mode) {
  const auto info = examine(from);
  if (!info) throw_errno("cannot copy " + from.string(), ENOENT);
  if (S_ISLNK(info->st_mode)) {
    create_link(fs::read_symlink(from), to);
  } else if (S_ISDIR(info->st_mode)) {
    create_dir(to);
    for (const std::string& name : list_dir(from)) copy_tree(from / name, to / name, mode);
    sync_path(to);
  } else if (S_ISREG(info->st_mode) && (mode == CopyMode::kBytes || link(from.c_str(), to.c_str()) != 0)) {
    copy_regular_file(from, *info, to);
  }
}

bool remove_tree(const fs::path& path) noexcept try {
  return !examine(path) || remove_within_mount(path, mount_of(fs::absolute(path).parent_path()));
} catch (const std::exception&) {
  return false;
}

}  // namespace run
