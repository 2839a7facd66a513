#pragma once

#include <map>
#include <string>
#include <string_view>

#include "config/config.hpp"

namespace run::plan {

// Whether {NAME} stands for the value of a config key, as {params.lr} does.
bool is_key_placeholder(std::string_view name);

// Fills in {run_dir}, {params.lr} and the like. Other braces, as in ${HOME} and JSON, are left alone, and
// {{params.lr}} is the plain text {params.lr}.
class Placeholders {
 public:
  using Extra = std::map<std::string, std::string, std::less<>>;

  // Every config key is a placeholder, and so is each name in `extra`.
  Placeholders(const config::Config& config, Extra extra) : config_(config), extra_(std::move(extra)) {}

  // `key` is the config key that holds the text. A placeholder for an unset key throws a UsageError that
  // points to it.
  std::string fill(std::string_view text, std::string_view key) const { return substitute(text, key, false); }

  // Like fill(), for shell text. Each value is quoted so that bash reads it as literal text in one word,
  // whether or not the placeholder is inside quotes.
  std::string fill_shell(std::string_view text, std::string_view key) const {
    return substitute(text, key, true);
  }

 private:
  std::string substitute(std::string_view text, std::string_view key, bool shell) const;
  std::string_view name_at(std::string_view text) const;
  std::string value_of(std::string_view name, std::string_view key) const;

  const config::Config& config_;
  Extra extra_;
};

}  // namespace run::plan
