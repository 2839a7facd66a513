#pragma once

#include <string>
#include <string_view>

#include "base/env.hpp"
#include "config/config.hpp"
#include "config/keys.hpp"

namespace run::config {

// What the text after KEY= stands for. Text needs no quotes there.
Json read_argument(const Key& key, std::string_view text);

// The value in the one form that its key stores, with paths made absolute. Rejects what does not fit.
// In a path, ~ and $NAME are expanded and $$ is a plain $.
Json check_value(const std::string& name, const Key& key, const Setting& setting, const Env& env);

// "a whole number", "a duration".
std::string_view describe(Type type);

}  // namespace run::config
