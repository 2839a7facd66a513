#pragma once

#include <map>
#include <string>
#include <string_view>

namespace run::plan {

// Replaces each {{name}} in one pass, so that a value is never read as a template.
std::string fill(std::string_view text, const std::map<std::string_view, std::string>& values);

// Quotes a value as one shell word, in a form that shellcheck accepts.
std::string script_quote(const std::string& value);

}  // namespace run::plan
