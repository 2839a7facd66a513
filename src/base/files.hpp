#pragma once

#include <sys/types.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/fd.hpp"
#include "base/text.hpp"

namespace run {

namespace fs = std::filesystem;

// Nothing that we create is writable by others, whatever the umask: run folders hold code.
constexpr mode_t kFileMode = 0644;
constexpr mode_t kDirMode = 0755;

struct ByteRange {
  uint64_t begin = 0;
  uint64_t end = 0;

  uint64_t size() const { return end - begin; }
  bool operator==(const ByteRange&) const = default;
};

Fd open_file(const fs::path& path, int flags, mode_t mode = kFileMode);
// Opens the file for writing only. An NFS 4 server may delegate a file to a node that opens it for reading,
// and if that node is lost, no other can write to the file until the lease has run out.
Fd open_for_append(const fs::path& path);

// Reads at most `limit` bytes.
std::string read_file(const fs::path& path, size_t limit = std::string::npos);
std::optional<std::string> read_file_if_there(const fs::path& path);

// Fills as much of the buffer as the file has from `offset` on.
size_t read_at(const Fd& file, off_t offset, char* buffer, size_t size);
off_t size_of(const Fd& file);

// `name` is the file's path, for the error message.
void write_at(const Fd& file, uint64_t offset, std::string_view bytes, const fs::path& name);

// Appends one file to another, piece by piece. Returns false, with errno set, if it cannot write.
bool copy_bytes(const Fd& from, const Fd& to);
bool same_bytes(const Fd& one, const Fd& other);

// Returns the last bytes written to a log since `start`, or an empty string if the log cannot be read.
std::string tail_of(const fs::path& log, off_t start = 0, size_t bytes = 8192);

// Replaces the file atomically. Readers see either the old contents or the new, even after a crash.
void replace_file(const fs::path& path, std::string_view contents);

// Like replace_file, but returns false and changes nothing if the file exists. Of many callers, one wins.
bool create_file(const fs::path& path, std::string_view contents, mode_t mode = kFileMode);

// Returns false if the folder exists. Of many callers, one wins.
bool create_dir(const fs::path& path, mode_t mode = kDirMode);

// Creates PARENT/N with the next free number, and also PARENT if it is missing.
fs::path create_numbered_dir(const fs::path& parent);

void rename_path(const fs::path& from, const fs::path& to);

// Flushes a file, or a folder's entries, to the disk.
void sync_path(const fs::path& path);

// Makes a network file system ask its server about the path. NFS otherwise remembers a file's size and time,
// and which names a folder lacks, for a minute or more, and so hides what another node has written.
void refresh(const fs::path& path);
// Refreshes the folder `from`, and each step from there to the path.
void refresh_down_to(const fs::path& path, fs::path from);

// Returns the sorted names in a folder, or none if it does not exist.
Strings list_dir(const fs::path& path);

// Whether the path is the folder or lies inside it. Only the names are compared.
bool is_within(const fs::path& path, const fs::path& dir);

// These two return false, and do not throw, for a path that cannot be examined.
bool is_file(const fs::path& path);
bool is_dir(const fs::path& path);

}  // namespace run
