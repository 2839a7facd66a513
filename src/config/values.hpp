#pragma once

#include <string>
#include <string_view>

#include "base/env.hpp"
#include "config/config.hpp"
#include "config/keys.hpp"

namespace run::config {

// Parses the text after KEY= in an argument. A text value needs no quotes there.
Json read_argument(const Key& key, std::string_view text);

// Checks the value against its key, and returns it in its canonical form. A path is made absolute, ~ and
// $NAME in it are expanded, and $$ is a plain $.
Json check_value(const std::string& name, const Key& key, const Setting& setting, const Env& env);

// Describes the type for a message, as in "a whole number" or "a duration".
std::string_view describe(Type type);

}  // namespace run::config
