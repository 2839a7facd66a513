#include "config/config.hpp"

#include <fmt/format.h>

#include <mutex>
#include <set>
#include <utility>

#include "base/log.hpp"
#include "run/session.hpp"

namespace run {

struct Config::Asked {
  std::mutex mutex;  // a dataset may ask from the thread that reads ahead
  std::set<std::string, std::less<>> keys;

  void add(std::string_view key) {
    const std::scoped_lock lock(mutex);
    if (!keys.contains(key)) keys.emplace(key);
  }
};

Config::Config(const config::Config& settings) : settings_(&settings), asked_(std::make_shared<Asked>()) {}

bool Config::has(std::string_view key) const {
  asked_->add(key);
  return settings_->has(key);
}

template <Setting T>
T Config::get(std::string_view key) const {
  asked_->add(key);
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
  [[maybe_unused]] const auto is_list_of = [&](bool (Json::*is_kind)() const) {
    return value.is_array() && std::ranges::all_of(value, is_kind);
  };
  if constexpr (std::is_same_v<T, std::vector<int64_t>>)
    expect(is_list_of(&Json::is_number_integer), "a list of whole numbers");
  if constexpr (std::is_same_v<T, std::vector<double>>)
    expect(is_list_of(&Json::is_number), "a list of numbers");
  if constexpr (std::is_same_v<T, Strings>) expect(is_list_of(&Json::is_string), "a list of text");
  return value.get<T>();
}

template bool Config::get<bool>(std::string_view) const;
template int Config::get<int>(std::string_view) const;
template int64_t Config::get<int64_t>(std::string_view) const;
template double Config::get<double>(std::string_view) const;
template std::string Config::get<std::string>(std::string_view) const;
template std::vector<int64_t> Config::get<std::vector<int64_t>>(std::string_view) const;
template std::vector<double> Config::get<std::vector<double>>(std::string_view) const;
template Strings Config::get<Strings>(std::string_view) const;

void Config::reject(std::string_view key, const std::string& problem, const std::string& hint) const {
  settings_->reject(key, problem, hint);
}

void Config::check_model_keys() const {
  if (settings_->uses_recipe()) return;
  const std::scoped_lock lock(asked_->mutex);
  for (const std::string& name : settings_->names_in("model")) {
    const std::string key = "model." + name;
    const bool is_placeholder = std::ranges::any_of(settings_->settings(), [&](const auto& entry) {
      return contains(to_line(entry.second.value), "{" + key + "}");
    });
    if (is_placeholder || !asked_->keys.insert(key).second) continue;
    const auto meant = std::ranges::find_if(asked_->keys, [&](const std::string& wanted) {
      return edit_distance(key, wanted) <= 2 && !settings_->has(wanted);
    });
    warn("the program has not read {}, so it has no effect on the model{}", key,
         meant != asked_->keys.end() ? "; did you mean " + *meant + "?" : "");
  }
}

}  // namespace run
