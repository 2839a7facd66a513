#include <cmath>

#include "config/reference.hpp"
#include "config/values.hpp"

namespace run::config {
namespace {

Json schema_of_type(const Key& key) {
  Json words{{"type", "array"}, {"items", {{"type", {"string", "number", "boolean"}}}}};
  const auto either = [](const Json& one, const Json& other) {
    return Json{{"anyOf", Json::array({one, other})}};
  };
  const auto typed = [](const char* name) { return Json{{"type", name}}; };
  const auto number = [&](const char* name) {
    Json schema = typed(name);
    if (std::isfinite(key.min)) schema["minimum"] = key.min;
    if (std::isfinite(key.max)) schema["maximum"] = key.max;
    return schema;
  };
  switch (key.type) {
    case Type::kBool:
      return typed("boolean");
    case Type::kInteger:
      return number("integer");
    case Type::kNumber:
      return number("number");
    case Type::kSwitch:
      return {{"enum", {true, false, "auto"}}};
    case Type::kInterval:
      return either(number("integer"), typed("string"));
    case Type::kList:
      return words;
    case Type::kCommand:
      return either(words, typed("string"));
    case Type::kVariable:
      return {{"type", {"string", "number", "boolean"}}};
    case Type::kAny:
      return Json::object();
    default:
      return key.choices.empty() ? Json{{"type", {"string", "integer"}}}
                                 : Json{{"enum", split(key.choices, '|')}};
  }
}

Json schema_of_key(const Key& key) {
  Json schema{{"description", plain_help(key)}};
  if (!key.fallback.empty()) schema["default"] = read_argument(key, key.fallback);
  // Any key may be "", which unsets what a lower layer set.
  const Json type = schema_of_type(key);
  if (!type.empty()) schema["anyOf"] = Json::array({type, {{"enum", {""}}}});
  return schema;
}

Json closed_table() {
  return {{"type", "object"}, {"additionalProperties", false}, {"properties", Json::object()}};
}

}  // namespace

std::string key_schema() {
  Json root{{"$schema", "http://json-schema.org/draft-04/schema#"}, {"title", "A config of run"}};
  root.update(closed_table());
  root["properties"]["extends"] = {{"description", "A base config, whose values this one overrides."},
                                   {"type", "string"}};
  Json group = closed_table();
  for (const Key& key : keys()) {
    const std::string name(table_of(key.name));
    const std::string leaf(key.name.substr(key.name.rfind('.') + 1));
    Json& table = root["properties"][name];
    if (table.is_null()) table = closed_table();
    if (key.per_group || key.name.starts_with(kGroups)) group["properties"][leaf] = schema_of_key(key);
    if (leaf == "*") {
      table["additionalProperties"] = schema_of_key(key);
    } else if (key.name.starts_with("sweep.early_stop.")) {
      table["properties"]["early_stop"]["properties"][leaf] = schema_of_key(key);
    } else if (!key.name.starts_with(kGroups)) {
      table["properties"][leaf] = schema_of_key(key);
    }
    if (find_key(name + ".own", /*built_in_recipe=*/false) != nullptr &&
        table["additionalProperties"] == false)
      table["additionalProperties"] = true;
  }
  root["properties"]["optimizer"]["properties"]["groups"] = {
      {"description", "Parameter groups, by name."}, {"type", "object"}, {"additionalProperties", group}};
  root["properties"]["sweep"]["type"] = {"object", "array"};
  return to_pretty(root);
}

}  // namespace run::config
