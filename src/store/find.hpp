#pragma once

#include <string>

#include "base/env.hpp"
#include "store/run_folder.hpp"

namespace run::store {

// Adds the root to the user's list, so that its runs are found from any folder. The list is only a
// help: a failure to write it is ignored, and it may be deleted.
void remember_root(const fs::path& root, const Env& env);

// The run that a folder, "name/run_3", "name", a job id or "last" stands for. Throws a UsageError.
RunFolder find_run(const std::string& wanted, const Env& env);

}  // namespace run::store
