#pragma once

#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <vector>

namespace run {

// Keeps fields in the order written, so that stored files read well.
using Json = nlohmann::ordered_json;

// Returns null if the text is not valid JSON, so that at() and get() on the result throw a Json::exception.
Json parse_json(std::string_view text);

struct NumberField {
  std::string_view name;
  std::optional<double> value;  // NaN for null, and nothing for any other value that is not a number
};

// Lists the fields of a JSON object without building it. The names point into `text`, which is overwritten.
// Returns false if the text is not an object.
bool parse_number_fields(std::string& text, std::vector<NumberField>& fields);

// Both replace bytes that are not UTF-8 with U+FFFD.
std::string to_line(const Json& value);
std::string to_pretty(const Json& value);

template <typename T>
Json or_null(const std::optional<T>& value) {
  return value ? Json(*value) : Json(nullptr);
}

// Returns the enum value for a name, given the list of its names in order.
template <typename Enum, typename Names>
std::optional<Enum> enum_named(const Names& names, const std::string& name) {
  for (size_t i = 0; i < names.size(); ++i) {
    if (name == names[i]) return static_cast<Enum>(i);
  }
  return std::nullopt;
}

// Reads a field that may be absent or null.
template <typename T>
std::optional<T> find_field(const Json& object, const char* name) {
  const auto found = object.find(name);
  return found == object.end() || found->is_null() ? std::nullopt : std::optional(found->get<T>());
}

}  // namespace run
