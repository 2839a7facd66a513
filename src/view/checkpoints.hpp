#pragma once

#include "store/history.hpp"

// What the commands say about a run's checkpoints.
namespace run::view {

// Returns the step since which the loss has been NaN or infinite, if it still is.
std::optional<int64_t> diverged_step(const store::History& history);

// Describes the checkpoints that were last passed over, and each start from the beginning, oldest first.
Strings describe_fall_backs(const store::History& history);

// The JSON fields `passed_over`, `started_over` and `diverged_step`, which `status` and `why` share.
Json fall_backs_json(const store::History& history);

}  // namespace run::view
