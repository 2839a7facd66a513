#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>

namespace run {

// Keeps fields in the order written, so that stored files read well.
using Json = nlohmann::ordered_json;

// One line of JSON. Bytes that are not UTF-8 become U+FFFD.
inline std::string to_line(const Json& value) {
  return value.dump(-1, ' ', false, Json::error_handler_t::replace);
}

inline std::string to_pretty(const Json& value) {
  return value.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
}

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

// The value of an enum whose names are listed in order.
template <typename Enum, typename Names>
std::optional<Enum> enum_named(const Names& names, const std::string& name) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

// A field that may be absent or null.
template <typename T>
std::optional<T> find_field(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? std::nullopt : std::optional(found->get<T>());
}

}  // namespace run
