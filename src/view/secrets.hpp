#pragma once

#include "base/json.hpp"

namespace run::view {

constexpr const char* kNotShown = "(not shown)";

// Takes settings by dotted key, and replaces those that look like tokens or passwords with kNotShown.
Json without_secrets(Json settings);

}  // namespace run::view
