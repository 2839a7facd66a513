#include "store/programs.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/units.hpp"
#include "templates/python_files.hpp"

namespace run::store {
namespace {

// A copy stores `copy_fingerprint` in this extended attribute, if the file system supports that. The next
// submit then does not have to read both files to compare them.
constexpr const char* kCopyOf = "user.run.copy_of";

struct stat examine_program(const Fd& file) {
  struct stat info{};
  if (fstat(file.get(), &info) != 0) throw_errno("cannot examine a program");
  return info;
}

// The result changes whenever either file changes.
std::string copy_fingerprint(const struct stat& original, const struct stat& copy) {
  return fmt::format("{} {} {} {}.{} {} {}.{}", original.st_dev, original.st_ino, original.st_size,
                     original.st_ctim.tv_sec, original.st_ctim.tv_nsec, copy.st_size, copy.st_mtim.tv_sec,
                     copy.st_mtim.tv_nsec);
}

bool is_our_copy(const Fd& original, const fs::path& path) {
  struct stat info{};
  if (lstat(path.c_str(), &info) != 0 || !S_ISREG(info.st_mode) || info.st_uid != geteuid() ||
      (info.st_mode & (S_IXUSR | S_IWGRP | S_IWOTH)) != S_IXUSR)
    return false;
  const std::string expected = copy_fingerprint(examine_program(original), info);
  std::string stored(expected.size(), '\0');
  return (getxattr(path.c_str(), kCopyOf, stored.data(), stored.size()) > 0 && stored == expected) ||
         same_bytes(original, open_file(path, O_RDONLY));
}

bool write_copy(const Fd& original, const fs::path& path) {
  const struct stat before = examine_program(original);
  // File times are coarse, so a file that has just changed could change again and keep the same time.
  const bool is_settled = static_cast<double>(before.st_ctim.tv_sec) + 2 < epoch_seconds();
  const Fd copy = open_file(path, O_WRONLY | O_CREAT | O_EXCL, 0755);
  if (!copy_bytes(original, copy) || fsync(copy.get()) != 0) return false;
  const struct stat written = examine_program(copy);
  const std::string fingerprint = copy_fingerprint(before, written);
  if (is_settled) fsetxattr(copy.get(), kCopyOf, fingerprint.data(), fingerprint.size(), 0);
  // Setting the attribute needs write permission, so the copy becomes read-only last.
  fchmod(copy.get(), written.st_mode & 0555);
  return true;
}

}  // namespace

void keep_program(const RunFolder& folder, const fs::path& source, const std::string& name,
                  const std::optional<RunFolder>& peer) {
  const Fd original = open_file(source, O_RDONLY);
  const fs::path target = folder.program(name);
  if (is_our_copy(original, target)) return;
  create_dir(folder.dir / "bin");
  create_dir(target.parent_path());
  const fs::path draft = target.string() + "." + random_hex(6);
  // Never hard-link the source itself, because an upgrade may overwrite it in place.
  if (!peer || link(peer->program(name).c_str(), draft.c_str()) != 0 || !is_our_copy(original, draft)) {
    unlink(draft.c_str());
    if (!write_copy(original, draft)) throw_errno("cannot write " + target.string());
  }
  rename_path(draft, target);
}

void share_program(const RunFolder& folder, const RunFolder& source, const std::string& name) {
  const fs::path target = folder.program(name);
  create_dir(folder.dir / "bin");
  create_dir(target.parent_path());
  if (link(source.program(name).c_str(), target.c_str()) != 0)
    keep_program(folder, source.program(name), name, std::nullopt);
}

void keep_client(const RunFolder& folder, const std::optional<RunFolder>& peer) {
  create_dir(folder.client_dir().parent_path());
  create_dir(folder.client_dir());
  for (const auto& [name, text] : templates::python_files) {
    const fs::path file = folder.client_dir() / name;
    if (read_file_if_there(file) == text) continue;
    create_dir(file.parent_path());
    // Runs share the files as hard links, which saves time and inodes.
    const fs::path theirs = peer.value_or(folder).client_dir() / name;
    if (read_file_if_there(theirs) != text || link(theirs.c_str(), file.c_str()) != 0)
      replace_file(file, text);
  }
}

}  // namespace run::store
