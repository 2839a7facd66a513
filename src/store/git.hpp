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

// The same, but a repository of dotfiles is not the project of everything under the home folder.
std::optional<fs::path> find_project(const fs::path& dir, const Env& env);

// A work tree's paths, relative to its top. A folder that git does not look into ends with /.
struct GitFiles {
  Strings tracked;
  Strings untracked;
  Strings untracked_dirs;  // those that hold nothing tracked
  Strings ignored;
};

// Leaves out what lies in `skipped`. Throws an Error with git's words.
GitFiles list_git_files(const fs::path& tree, const fs::path& skipped, const Env& env);

// {"commit", "dirty"} for the folder's work tree; null if there is none, or git cannot say.
Json git_state(const fs::path& dir, const fs::path& skipped, const Env& env);

}  // namespace run::store
