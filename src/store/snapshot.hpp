#pragma once

#include <cstdint>

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::store {

struct SnapshotOptions {
  fs::path source;  // a git work tree or any folder; all three paths are canonical
  fs::path cwd;     // a folder in `source`; in the snapshot it is never a link
  fs::path runs;    // the folder with the runs, which is left out
  int64_t file_limit = 0;
  int64_t folder_limit = 0;
  int64_t total_limit = 0;
};

// Returns the folder of runs that a snapshot must leave out. That is the run root, or ROOT/NAME if the code
// in `cwd` is itself inside the root.
fs::path runs_to_skip(const fs::path& root, const std::string& name, const fs::path& cwd);

// Creates `target` atomically. It copies the source's tracked and untracked files, and makes links to those
// that git ignores or that exceed the limits. Returns the linked paths, where a folder ends with /.
Strings take_snapshot(const SnapshotOptions& options, const fs::path& target, const Env& env);

// Duplicates a snapshot that no program has run in yet. Source files, which programs do not write to, become
// hard links, because a copy for each point of a sweep could exhaust the inode quota.
void clone_snapshot(const fs::path& snapshot, const fs::path& target);

}  // namespace run::store
