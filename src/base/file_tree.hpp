#pragma once

#include <sys/stat.h>

#include <optional>
#include <vector>

#include "base/files.hpp"

// Functions on a folder and everything below it. None of them follows a symbolic link.
namespace run {

using FileInfo = struct stat;

// Returns nothing if the path does not exist, and throws for any other failure.
std::optional<FileInfo> examine(const fs::path& path);

// Throws an Error if the path is a link to nothing, as it is while a file system is not mounted.
void check_not_dangling(const fs::path& path);

// Returns the time in seconds since the epoch.
double modification_time(const FileInfo& info);

struct TreeEntry {
  fs::path name;  // relative to the folder
  FileInfo info{};
};

// Lists everything below the folder, sorted by name, with each subfolder before its contents.
std::vector<TreeEntry> list_tree(const fs::path& dir);

// Calls `refresh` for the path, and for everything below it.
void refresh_tree(const fs::path& path);

// Returns the name of the first entry below the folder that is not itself a folder.
std::optional<fs::path> first_file_in(const fs::path& dir);

void create_link(const fs::path& target, const fs::path& link);

enum class CopyMode : uint8_t { kBytes, kHardLinks };

// Copies a file or a folder, and syncs the copy. Hard links are used only where the file system has them.
// Pipes, sockets and devices are left out.
void copy_tree(const fs::path& from, const fs::path& to, CopyMode mode);

// Removes as much of a file or a folder as it can, and returns whether all is gone. It never enters a mount
// point, since what is mounted there belongs to someone else.
bool remove_tree(const fs::path& path) noexcept;

}  // namespace run
