#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "base/json.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace run::config {

// Where a value was written.
struct Origin {
  std::string place;           // "gpt.toml:12", "argument 'train.steps=5'", or empty for a default
  std::filesystem::path base;  // the folder that relative paths in the value start from

  bool is_argument() const { return place.starts_with("argument "); }
};

struct Setting {
  Json value;
  Origin origin;
  bool replaces = false;  // whether it overrides a value from a lower layer
};

// The settings by dotted key, such as "train.steps".
using Settings = std::map<std::string, Setting, std::less<>>;

// Throws a UsageError whose message starts with `origin.place`.
[[noreturn]] void reject_at(const Origin& origin, const std::string& problem, const std::string& hint);

// Settings that have been checked against the table of keys, with its defaults filled in.
class Config {
 public:
  Config(Settings settings, std::string file) : settings_(std::move(settings)), file_(std::move(file)) {}

  const Settings& settings() const { return settings_; }
  const std::string& file() const { return file_; }
  bool has(std::string_view key) const { return settings_.contains(key); }
  const Json& value(std::string_view key) const;

  bool flag(std::string_view key) const { return value(key).get<bool>(); }
  int64_t integer(std::string_view key) const { return value(key).get<int64_t>(); }
  int count(std::string_view key) const { return value(key).get<int>(); }
  double number(std::string_view key) const { return value(key).get<double>(); }
  std::string text(std::string_view key) const { return value(key).get<std::string>(); }
  Duration duration(std::string_view key) const;
  std::optional<Duration> limit(std::string_view key) const;  // nothing if unset or "unlimited"
  int64_t bytes(std::string_view key) const;
  Strings list(std::string_view key) const;  // empty if unset

  template <typename T>
  std::optional<T> find(std::string_view key) const {
    return has(key) ? std::optional(value(key).get<T>()) : std::nullopt;
  }

  // The keys of one table, without the table's name in front.
  Strings names_in(std::string_view table) const;

  // True if the key was set in a file or an argument, and false if it is unset or has its default.
  bool is_written(std::string_view key) const;

  // Throws a UsageError that points to where the key was set, or to the config file if it was not set.
  [[noreturn]] void reject(std::string_view key, const std::string& problem, const std::string& hint) const;

  // True if the ranks run a built-in recipe with run-train.
  bool uses_recipe() const { return !has("run.command"); }
  int ranks_per_node() const;
  int64_t world_size() const { return integer("resources.nodes") * ranks_per_node(); }  // on all its nodes
  int tasks_per_node() const { return text("launch.tasks") == "per-node" ? 1 : ranks_per_node(); }

  // Whether the program resumes from a checkpoint when it is restarted. Returns nothing if that depends on
  // whether it uses the client.
  std::optional<bool> resumable() const;

 private:
  Settings settings_;
  std::string file_;
};

// The step at which the settings say that training ends. `value_of` gives a key's value, or null.
std::optional<int64_t> last_step(const std::function<Json(const char*)>& value_of);
std::optional<int64_t> last_step(const Config& config);

// A value as plain text: a string without its quotes, anything else as JSON.
std::string plain_text(const Json& value);

}  // namespace run::config
