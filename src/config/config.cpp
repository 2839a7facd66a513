#include "config/config.hpp"

#include <algorithm>

#include "base/error.hpp"

namespace run::config {

void reject_at(const Origin& origin, const std::string& problem, const std::string& hint) {
  throw UsageError(origin.place + ": " + problem, hint);
}

const Json& Config::value(std::string_view key) const {
  const auto found = settings_.find(key);
  if (found == settings_.end()) reject(key, std::string(key) + " is not set", "add it to the config");
  return found->second.value;
}

Duration Config::duration(std::string_view key) const {
  if (const auto parsed = parse_duration(text(key))) return *parsed;
  reject(key, std::string(key) + " is not a duration", "write it like \"90s\"");
}

std::optional<Duration> Config::limit(std::string_view key) const {
  return has(key) && value(key) != "unlimited" ? std::optional(duration(key)) : std::nullopt;
}

int64_t Config::bytes(std::string_view key) const {
  if (const auto parsed = parse_size(text(key))) return *parsed;
  reject(key, std::string(key) + " is not a size", "write it like \"64G\"");
}

Strings Config::list(std::string_view key) const { return find<Strings>(key).value_or(Strings{}); }

Strings Config::names_in(std::string_view table) const {
  const std::string prefix = std::string(table) + ".";
  Strings names;
  for (const auto& [key, setting] : settings_) {
    if (key.starts_with(prefix)) names.push_back(key.substr(prefix.size()));
  }
  return names;
}

bool Config::is_written(std::string_view key) const {
  const auto found = settings_.find(key);
  return found != settings_.end() && !found->second.origin.place.empty();
}

void Config::reject(std::string_view key, const std::string& problem, const std::string& hint) const {
  reject_at(is_written(key) ? settings_.find(key)->second.origin : Origin{.place = file_}, problem, hint);
}

int Config::ranks_per_node() const {
  return find<int>("resources.ranks_per_node").value_or(std::max(1, count("resources.gpus_per_node")));
}

std::optional<bool> Config::resumable() const {
  if (has("recovery.restart")) return flag("recovery.restart");
  return uses_recipe() || has("recovery.checkpoint_glob") ? std::optional(true) : std::nullopt;
}

std::optional<int64_t> last_step(const std::function<Json(const char*)>& value_of) {
  for (const char* key : {"train.steps", "params.steps", "params.max_steps"}) {
    const Json steps = value_of(key);
    if (steps.is_number() && steps >= 1 && steps <= 1e15) return steps.get<int64_t>();
  }
  return std::nullopt;
}

std::optional<int64_t> last_step(const Config& config) {
  return last_step([&](const char* key) { return config.find<Json>(key).value_or(Json()); });
}

std::string plain_text(const Json& value) {
  return value.is_string() ? value.get<std::string>() : to_line(value);
}

}  // namespace run::config
