#pragma once

#include <cstdint>

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::store {

struct SnapshotOptions {
  fs::path source;  // a git work tree, or any folder; with links resolved, like the next two
  fs::path cwd;     // a folder in it, which becomes a real folder of the snapshot in any case
  fs::path runs;    // where run folders are, which stays out
  int64_t file_limit = 0;
  int64_t folder_limit = 0;
  int64_t total_limit = 0;
};

// Where the runs of a name are, as far as a snapshot from `cwd` must keep away from it: the run root, or
// if that holds the code itself, the name's own folder in it.
fs::path runs_to_skip(const fs::path& root, const std::string& name, const fs::path& cwd);

// Creates `target`, whole or not at all, with copies of the source's tracked and untracked files, and with
// links to what git ignores and what is over the limits. Returns the linked paths; a folder's ends with /.
Strings take_snapshot(const SnapshotOptions& options, const fs::path& target, const Env& env);

// Makes `target` a twin of a snapshot that no program has run in yet. Source files, which programs do not
// write to, are hard links: a sweep of copies could use up a quota of files.
void clone_snapshot(const fs::path& snapshot, const fs::path& target);

}  // namespace run::store
