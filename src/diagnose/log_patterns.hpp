#pragma once

#include <string_view>

#include "base/fault.hpp"

namespace run::diagnose {

// Adds to the fault what the program's last output shows: the exception that ended it, a hint, how much its
// node is to blame, and the last 12 lines.
Fault explain(Fault fault, std::string_view output);

}  // namespace run::diagnose
