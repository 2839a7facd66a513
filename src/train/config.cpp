#include "config/config.hpp"

#include <fmt/format.h>

#include <utility>

#include "run/session.hpp"

namespace run {

bool Config::has(std::string_view key) const { return settings_->has(key); }

template <Setting T>
T Config::get(std::string_view key) const {
  const Json& value = settings_->value(key);
  const auto expect = [&](bool holds, std::string_view kind) {
    if (!holds)
      reject(key, fmt::format("{} must be {}, not {}", key, kind, to_line(value)),
             "correct it in the config");
  };
  if constexpr (std::is_same_v<T, bool>) expect(value.is_boolean(), "true or false");
  if constexpr (std::is_same_v<T, int>)
    expect(value.is_number_integer() && std::in_range<int>(value.get<int64_t>()), "a small whole number");
  if constexpr (std::is_same_v<T, int64_t>) expect(value.is_number_integer(), "a whole number");
  if constexpr (std::is_same_v<T, double>) expect(value.is_number(), "a number");
  if constexpr (std::is_same_v<T, std::string>) expect(value.is_string(), "text");
  return value.get<T>();
}

template bool Config::get<bool>(std::string_view) const;
template int Config::get<int>(std::string_view) const;
template int64_t Config::get<int64_t>(std::string_view) const;
template double Config::get<double>(std::string_view) const;
template std::string Config::get<std::string>(std::string_view) const;

void Config::reject(std::string_view key, const std::string& problem, const std::string& hint) const {
  settings_->reject(key, problem, hint);
}

}  // namespace run
