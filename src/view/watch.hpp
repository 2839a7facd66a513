#pragma once

#include "store/find.hpp"

namespace run::view {

// Redraws the target's dashboard on the terminal until the user quits. Returns false if a signal ended it.
bool watch(const store::Target& target, const Env& env);

}  // namespace run::view
