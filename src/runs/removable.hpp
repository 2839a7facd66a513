#pragma once

#include "base/env.hpp"
#include "store/find.hpp"

namespace run::runs {

// Throws an Error if one of the runs is named by a link, belongs to another user, may still be live, or is
// needed by a run that has not ended.
void check_removable(const std::vector<store::Target>& targets, const Env& env);

}  // namespace run::runs
