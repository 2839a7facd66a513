#pragma once

#include "base/env.hpp"
#include "base/files.hpp"

namespace run::store {

// Gives the copy of a work tree a .git that is fixed at the tree's current commit, branches and tags. A
// program that asks git about its code then sees the state at the time of the submit. The new repository
// shares the objects of the original, so it takes almost no space. `links` are the copy's links to ignored or
// large files. If the tree has no commit, the copy gets no .git.
void freeze_repository(const fs::path& tree, const fs::path& copy, const Strings& links, const Env& env);

}  // namespace run::store
