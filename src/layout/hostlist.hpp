#pragma once

#include <string_view>
#include <vector>

#include "base/text.hpp"

namespace run::layout {

constexpr size_t kMaxHosts = size_t{1} << 20;

// Expands a list such as "gpu[01-03],login" to host names, in Slurm's order, and keeps duplicates. Throws a
// UsageError if the list is malformed.
Strings expand_hosts(std::string_view list);

// The reverse, which keeps the order. Linux allows 128 kB for one argument, which 10,000 names would exceed.
std::string compress_hosts(const Strings& hosts);

// Expands "2(x3),1" to 2, 2, 2, 1. Throws a UsageError if the list is malformed.
std::vector<int> expand_counts(std::string_view list);

}  // namespace run::layout
