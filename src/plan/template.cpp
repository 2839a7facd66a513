#include "plan/template.hpp"

#include "plan/shell.hpp"

namespace run::plan {

std::string fill(std::string_view text, const std::map<std::string_view, std::string>& values) {
  std::string result;
  for (size_t open = text.find("{{"); open != std::string_view::npos; open = text.find("{{")) {
    const size_t close = text.find("}}", open);
    result.append(text.substr(0, open)).append(values.at(text.substr(open + 2, close - open - 2)));
    text.remove_prefix(close + 2);
  }
  return result.append(text);
}

std::string script_quote(const std::string& value) {
  // Single quotes would be correct for these characters too, but shellcheck warns about them in single
  // quotes.
  if (!contains_any(value, {"$", "`", "\\", "\u2018", "\u2019"})) return shell_quote(value);
  return '"' + backslash_escaped(value, "$`\\\"") + '"';
}

}  // namespace run::plan
