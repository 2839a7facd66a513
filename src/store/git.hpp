#pragma once

#include <optional>

#include "base/env.hpp"
#include "base/files.hpp"
#include "base/json.hpp"
#include "base/process.hpp"

namespace run::store {

// Runs git in the work tree, whatever repository the environment names.
Output run_git(const fs::path& tree, const Strings& arguments, Env env);

// The top of the git work tree that the folder is in.
std::optional<fs::path> find_work_tree(const fs::path& dir);

// Like `find_work_tree`, but a repository at $HOME, which usually holds dotfiles, does not count for the
// folders below it.
std::optional<fs::path> find_project(const fs::path& dir, const Env& env);

// A work tree's paths, relative to its top. A folder that git does not look into ends with /.
struct GitFiles {
  Strings tracked;
  Strings untracked;
  Strings untracked_dirs;  // folders without any tracked file
  Strings ignored;
};

// Leaves out the paths in `skipped`. If git fails, it throws an Error with git's message.
GitFiles list_git_files(const fs::path& tree, const fs::path& skipped, const Env& env);

// Returns {"commit", "dirty"} for the folder's work tree, or null if there is none or git fails.
Json git_state(const fs::path& dir, const fs::path& skipped, const Env& env);

}  // namespace run::store
