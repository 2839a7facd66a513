#pragma once

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::store {

// Gives the copy of a work tree a .git that stays at the tree's present commit, with its branches and tags,
// so that a program which asks git about its code learns what it was submitted from. The repository borrows
// the tree's objects, and so takes next to no space. `links` are the copy's links to ignored or large files.
// A tree without a commit gets none.
void freeze_repository(const fs::path& tree, const fs::path& copy, const Strings& links, const Env& env);

}  // namespace run::store
