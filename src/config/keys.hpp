#pragma once

#include <cstdint>
#include <limits>
#include <span>
#include <string>
#include <string_view>

#include "base/text.hpp"

namespace run::config {

enum class Type : uint8_t {
  kBool,
  kInteger,
  kNumber,
  kText,
  kPath,
  kPathOrUrl,
  kDuration,
  kTimeLimit,  // a duration, or "unlimited"
  kSize,
  kInterval,  // a number of steps, a duration, or "auto"
  kSwitch,    // true, false or "auto"
  kList,      // of text
  kCommand,   // a list of arguments, or text for bash
  kVariable,  // the value of an environment variable
  kAny,
};

// The kind of run that a key applies to.
enum class Scope : uint8_t {
  kAll,
  kTrain,   // run-train and other run::train programs
  kRecipe,  // the built-in recipes
  kGpt,
  kClassifier,
};

struct Key {
  std::string_view name;  // "env.*" stands for every key of that table
  Type type;
  Scope scope = Scope::kAll;
  std::string_view fallback;  // the default, as it would follow KEY= on the command line
  double min = -std::numeric_limits<double>::infinity();
  double max = std::numeric_limits<double>::infinity();
  std::string_view choices;  // separated by |
  bool fixed = false;        // resume cannot change it
  bool per_group = false;    // a parameter group may have a value of its own
  std::string_view help;
};

// The table of all keys. Validation, defaults, the frozen config and the reference documentation all come
// from it.
std::span<const Key> keys();

// Returns the entry for a dotted name, or null. Unless the run uses a built-in recipe, [model] and [data]
// accept any key.
const Key* find_key(std::string_view name, bool built_in_recipe);

// Returns the recipe that the key belongs to, or "" if it is not specific to one recipe.
std::string_view recipe_of(const Key& key);

// The tables under this one are parameter groups.
constexpr std::string_view kGroups = "optimizer.groups";

// `goal` is auto, min or max.
bool higher_is_better(std::string_view metric, std::string_view goal);

// Returns a hint for an unknown key, such as the nearest known key.
std::string suggest_key(std::string_view name);

// "run" for "run.name".
std::string_view table_of(std::string_view name);

// The names of all tables, in the order of keys().
const Strings& tables();

}  // namespace run::config
