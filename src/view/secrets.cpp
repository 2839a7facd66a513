#include "view/secrets.hpp"

#include <algorithm>

#include "base/text.hpp"

namespace run::view {
namespace {

// Recognises names such as "HF_TOKEN", "env.WANDB_API_KEY" and "--hf-token".
bool names_a_secret(std::string_view name) {
  const size_t start = name.find_last_of("._-") + 1;
  return has({"TOKEN", "KEY", "APIKEY", "SECRET", "PASSWORD", "PASSWD"}, upper(name.substr(start)));
}

// Whether the value assigns to such a name, as a line of bash or an argument may.
bool sets_a_secret(const Json& value) {
  std::string text = to_line(value);
  std::ranges::replace_if(text, [](char c) { return !is_word_char(c) && c != '-' && c != '='; }, ' ');
  return std::ranges::any_of(split(text, ' '), [](std::string_view word) {
    return (word.starts_with("--") || contains(word, "=")) && names_a_secret(word.substr(0, word.find('=')));
  });
}

// Recognises URLs such as "postgres://me:password@host/db".
bool has_url_with_password(const Json& value) {
  const std::string text = to_line(value);
  for (size_t at = 0; (at = text.find("://", at)) != std::string::npos;) {
    at += 3;
    const size_t end = text.find_first_of("@/ \"", at);
    if (end != std::string::npos && text[end] == '@' && text.find(':', at) < end) return true;
  }
  return false;
}

}  // namespace

Json without_secrets(Json settings) {
  if (settings.is_null()) return Json::object();
  for (const auto& item : settings.items()) {
    if ((names_a_secret(item.key()) && item.value().is_string()) || sets_a_secret(item.value()) ||
        has_url_with_password(item.value()) || item.key() == "notify.command")
      item.value() = kNotShown;
  }
  return settings;
}

}  // namespace run::view
