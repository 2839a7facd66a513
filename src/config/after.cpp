#include "config/after.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"

namespace run::config {

bool uses_placeholder(const Config& config, std::string_view key) {
  const std::string placeholder = fmt::format("{{{}}}", key);
  const auto has_it = [&](const Json& value) {
    return value.is_string() && contains(value.get_ref<const std::string&>(), placeholder);
  };
  return std::ranges::any_of(config.settings(), [&](const auto& entry) {
    const Json& value = entry.second.value;
    return value.is_array() ? std::ranges::any_of(value, has_it) : has_it(value);
  });
}

Config with_after_filled_in(const Config& config) {
  Settings settings = config.settings();
  for (auto& [name, setting] : settings) {
    const Key* key = find_key(name, config.uses_recipe());
    if (!setting.value.is_string() || key == nullptr ||
        (key->type != Type::kPath && key->type != Type::kPathOrUrl && key->type != Type::kAny))
      continue;
    for (const char* known : {kAfterRunDir, kAfterCheckpoint}) {
      if (!config.has(known)) continue;
      setting.value =
          replace_all(setting.value.get<std::string>(), fmt::format("{{{}}}", known), config.text(known));
    }
  }
  return {std::move(settings), config.file()};
}

}  // namespace run::config
