#include "base/files.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <memory>

#include "base/error.hpp"
#include "base/random.hpp"

namespace run {
namespace {

constexpr off_t kPiece = off_t{64} << 10;

std::string read_rest(const Fd& file, const fs::path& path, size_t limit) {
  std::string contents;
  std::array<char, kPiece> buffer;
  while (contents.size() < limit) {
    const ssize_t count = read(file.get(), buffer.data(), std::min(buffer.size(), limit - contents.size()));
    if (count == 0) break;
    if (count > 0) contents.append(buffer.data(), static_cast<size_t>(count));
    if (count < 0 && errno != EINTR) throw_errno("cannot read " + path.string());
  }
  return contents;
}

// A synced temporary file beside its destination. It is removed unless it has been renamed.
class Draft {
 public:
  Draft(const fs::path& target, std::string_view contents, mode_t mode)
      : path_(target.parent_path() / ("." + target.filename().string() + "." + random_hex(6))) {
    const Fd file(open(path_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
    if (file && write_all(file.get(), contents) && fsync(file.get()) == 0) return;
    const int code = errno;
    unlink(path_.c_str());
    throw_errno("cannot write " + target.string(), code);
  }
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft() { unlink(path_.c_str()); }
  const fs::path& path() const { return path_; }

 private:
  fs::path path_;
};

}  // namespace

Fd open_file(const fs::path& path, int flags, mode_t mode) {
  Fd file(open(path.c_str(), flags | O_CLOEXEC, mode));
  if (!file) throw_errno("cannot open " + path.string());
  return file;
}

Fd open_for_append(const fs::path& path) { return open_file(path, O_WRONLY | O_CREAT | O_APPEND); }

std::string read_file(const fs::path& path, size_t limit) {
  return read_rest(open_file(path, O_RDONLY), path, limit);
}

std::optional<std::string> read_file_if_there(const fs::path& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file) return read_rest(file, path, std::string::npos);
  if (errno == ENOENT || errno == ENOTDIR) return std::nullopt;
  throw_errno("cannot open " + path.string());
}

size_t read_at(const Fd& file, off_t offset, char* buffer, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(file.get(), buffer + done, size - done, offset + static_cast<off_t>(done));
    if (count == 0) break;
    if (count > 0) done += static_cast<size_t>(count);
    if (count < 0 && errno != EINTR) throw_errno("cannot read a file");
  }
  return done;
}

off_t size_of(const Fd& file) {
  struct stat info{};
  if (fstat(file.get(), &info) != 0) throw_errno("cannot examine a file");
  return info.st_size;
}

void write_at(const Fd& file, uint64_t offset, std::string_view bytes, const fs::path& name) {
  if (lseek(file.get(), static_cast<off_t>(offset), SEEK_SET) < 0 || !write_all(file.get(), bytes))
    throw_errno("cannot write " + name.string());
}

bool copy_bytes(const Fd& from, const Fd& to) {
  std::array<char, kPiece> piece;
  for (off_t offset = 0;; offset += kPiece) {
    const size_t count = read_at(from, offset, piece.data(), piece.size());
    if (!write_all(to.get(), {piece.data(), count})) return false;
    if (count < piece.size()) return true;
  }
}

bool same_bytes(const Fd& one, const Fd& other) {
  std::array<char, kPiece> a{};
  std::array<char, kPiece> b{};
  const off_t size = size_of(one);
  bool same = size == size_of(other);
  for (off_t offset = 0; same && offset < size; offset += kPiece) {
    same = read_at(one, offset, a.data(), a.size()) == read_at(other, offset, b.data(), b.size()) && a == b;
  }
  return same;
}

std::string tail_of(const fs::path& log, off_t start, size_t bytes) {
  try {
    const Fd file = open_file(log, O_RDONLY);
    std::string text(bytes, '\0');
    text.resize(read_at(file, std::max(start, size_of(file) - std::ssize(text)), text.data(), text.size()));
    return text;
  } catch (const Error&) {
    return "";
  }
}

void replace_file(const fs::path& path, std::string_view contents) {
  const Draft draft(path, contents, kFileMode);
  rename_path(draft.path(), path);
}

bool create_file(const fs::path& path, std::string_view contents, mode_t mode) {
  const Draft draft(path, contents, mode);
  if (link(draft.path().c_str(), path.c_str()) == 0) return true;
  if (errno == EEXIST) {
    // NFS sends a request again if the answer is lost, and then reports the link that it has just made.
    refresh(path.parent_path());
    std::error_code error;
    return fs::equivalent(draft.path(), path, error);
  }
  // This file system has no hard links, so we claim the name first and then fill the file.
  const Fd claim(open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode));
  if (!claim && errno == EEXIST) return false;
  if (!claim) throw_errno("cannot create " + path.string());
  rename_path(draft.path(), path);
  return true;
}

bool create_dir(const fs::path& path, mode_t mode) {
  if (mkdir(path.c_str(), mode) == 0) return true;
  if (errno == EEXIST) return false;
  throw_errno("cannot create " + path.string());
}

fs::path create_numbered_dir(const fs::path& parent) {
  create_dir(parent);
  int64_t number = 0;
  for (const std::string& name : list_dir(parent))
    number = std::max(number, parse_count(name).value_or(-1) + 1);
  while (!create_dir(parent / std::to_string(number))) ++number;
  return parent / std::to_string(number);
}

void rename_path(const fs::path& from, const fs::path& to) {
  if (rename(from.c_str(), to.c_str()) != 0)
    throw_errno("cannot rename " + from.string() + " to " + to.string());
}

void sync_path(const fs::path& path) {
  // Some network file systems cannot sync a folder, and say EINVAL.
  if (fsync(open_file(path, O_RDONLY).get()) != 0 && errno != EINVAL)
    throw_errno("cannot sync " + path.string());
}

void refresh(const fs::path& path) {
  struct statx info{};
  statx(AT_FDCWD, path.c_str(), AT_STATX_FORCE_SYNC, STATX_BASIC_STATS, &info);
}

void refresh_down_to(const fs::path& path, fs::path from) {
  const fs::path rest = path.lexically_relative(from);
  refresh(from);
  for (const fs::path& part : rest) refresh(from /= part);
}

Strings list_dir(const fs::path& path) {
  Strings names;
  const std::unique_ptr<DIR, int (*)(DIR*)> dir(opendir(path.c_str()), closedir);
  while (dir) {
    errno = 0;
    const dirent* entry = readdir(dir.get());
    if (entry == nullptr) break;
    if (const std::string_view name = entry->d_name; name != "." && name != "..") names.emplace_back(name);
  }
  if (errno != 0 && errno != ENOENT && errno != ENOTDIR) throw_errno("cannot list " + path.string());
  std::ranges::sort(names);
  return names;
}

bool is_within(const fs::path& path, const fs::path& dir) {
  return std::mismatch(dir.begin(), dir.end(), path.begin(), path.end()).first == dir.end();
}

bool is_file(const fs::path& path) {
  std::error_code error;
  return fs::is_regular_file(path, error);
}

bool is_dir(const fs::path& path) {
  std::error_code error;
  return fs::is_directory(path, error);
}

}  // namespace run
