#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "run/group.hpp"

// Collectives on values in host memory. Each waits for the device, unless there is only one rank.
namespace run::train {

std::vector<int64_t> max_over(const Group& group, std::vector<int64_t> values);
bool is_same_on_all(const Group& group, std::string_view text);

std::string broadcast_text(const Group& group, const std::string& text);  // from rank 0
Strings gather_text(const Group& group, const std::string& text);

}  // namespace run::train
