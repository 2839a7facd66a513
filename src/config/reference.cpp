#include "config/reference.hpp"

#include <fmt/format.h>

#include "config/values.hpp"

namespace run::config {

std::string key_reference() {
  std::string text;
  std::string_view table;
  for (const Key& key : keys()) {
    if (table_of(key.name) != table) {
      table = table_of(key.name);
      text += fmt::format("\n### [{}]\n\n| key | value | default | meaning |\n|---|---|---|---|\n", table);
    }
    const std::string value = key.choices.empty() ? std::string(describe(key.type))
                                                  : "`" + replace_all(key.choices, "|", "`, `") + "`";
    text += fmt::format("| `{}` | {} | {} | {}{}{} |\n", key.name.substr(table.size() + 1), value,
                        key.fallback.empty() ? "" : fmt::format("`{}`", key.fallback),
                        recipe_of(key).empty() ? "" : fmt::format("`{}`: ", recipe_of(key)), key.help,
                        key.fixed ? " Fixed on resume." : "");
  }
  return text;
}

std::string plain_help(const Key& key) {
  std::string text(key.help);
  for (size_t middle = text.find("]("); middle != std::string::npos; middle = text.find("](")) {
    text.erase(middle, text.find(')', middle) + 1 - middle);
    text.erase(text.rfind('[', middle), 1);
  }
  return recipe_of(key).empty() ? text : fmt::format("For {}: {}", recipe_of(key), text);
}

}  // namespace run::config
