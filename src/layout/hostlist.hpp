#pragma once

#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace run::layout {

constexpr size_t kMaxHosts = size_t{1} << 20;

// "gpu[01-03],login" as single names, in Slurm's order and with repeats. Throws a UsageError.
Strings expand_hosts(std::string_view list);

// "2(x3),1" as 2, 2, 2, 1. Throws a UsageError.
std::vector<int> expand_counts(std::string_view list);

}  // namespace run::layout
