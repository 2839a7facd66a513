#pragma once

#include <string_view>

#include "base/fault.hpp"

namespace run::diagnose {

// Adds what a program's last output tells: the exception that ended it, a hint, and how much its node is to
// blame. The fault keeps a dozen of the lines.
Fault explain(Fault fault, std::string_view output);

}  // namespace run::diagnose
