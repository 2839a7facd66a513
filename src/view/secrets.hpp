#pragma once

#include "base/json.hpp"

namespace run::view {

constexpr const char* kNotShown = "(not shown)";

// Settings by dotted key, with kNotShown in place of those that look like tokens or passwords.
Json without_secrets(Json settings);

}  // namespace run::view
