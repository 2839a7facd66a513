#include "plan/placeholders.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"

namespace run::plan {
namespace {

// Follows bash's quoting through a text, far enough to know what the next character would be inside of.
class ShellContext {
 public:
  // Takes note of the token that the text starts with, and returns its length.
  size_t advance(std::string_view text) {
    const char c = text.front();
    const char inside = open_.back();
    const bool word_start = contains(" \t\n;", {&previous_, 1});
    previous_ = c;
    if (inside == '\'' || inside == '#') {
      if (c == (inside == '#' ? '\n' : '\'')) open_.pop_back();
    } else if (c == '\\') {
      return std::min<size_t>(2, text.size());
    } else if (text.starts_with("$(")) {
      open_ += '(';
      return 2;
    } else if ((c == '"' && inside == '"') || (c == ')' && inside == '(')) {
      open_.pop_back();
    } else if (inside != '"' && (c == '"' || c == '\'' || c == '(' || (c == '#' && word_start))) {
      open_ += c;
    }
    return 1;
  }

  std::string quote(const std::string& value) const {
    const char inside = open_.back();
    if (inside == '#') return replace_all(value, "\n", " ");
    if (shell_quote(value) == value || (inside != '"' && inside != '\'')) return shell_quote(value);
    return inside + shell_quote(value) + inside;
  }

 private:
  std::string open_ = " ";
  char previous_ = ' ';
};

}  // namespace

std::optional<std::string> Placeholders::take(std::string_view& text, std::string_view key) const {
  if (!text.starts_with('{')) return std::nullopt;
  const auto* end = std::find_if_not(text.begin() + 1, text.end(),
                                     [](char c) { return is_word_char(c) || c == '.' || c == '-'; });
  if (end == text.end() || *end != '}') return std::nullopt;
  const std::string_view name(text.begin() + 1, end);
  std::optional<std::string> value;
  if (const auto found = extra_.find(name); found != extra_.end()) {
    value = found->second;
  } else if (config_.has(name)) {
    value = config::plain_text(config_.value(name));
  } else if (name == "resources.ranks_per_node") {
    value = std::to_string(config_.ranks_per_node());
  } else if (contains(name, ".") && std::ranges::any_of(config::keys(), [&](const config::Key& known) {
               return config::table_of(known.name) == config::table_of(name);
             })) {
    const Strings set = config_.names_in(config::table_of(name));
    config_.reject(key, fmt::format("{} uses {{{}}}, which is not set", key, name),
                   set.empty() ? "set it in the config"
                               : fmt::format("[{}] has {}", config::table_of(name), join(set, ", ")));
  }
  if (value) text.remove_prefix(name.size() + 2);
  return value;
}

std::string Placeholders::fill(std::string_view text, std::string_view key) const {
  std::string result;
  while (!text.empty()) {
    if (const auto value = take(text, key)) {
      result += *value;
      continue;
    }
    const size_t length = text.starts_with("${") ? 2 : 1;
    result += text.substr(0, length);
    text.remove_prefix(length);
  }
  return result;
}

std::string Placeholders::fill_shell(std::string_view text, std::string_view key) const {
  std::string result;
  ShellContext context;
  while (!text.empty()) {
    if (const auto value = take(text, key)) {
      result += context.quote(*value);
      continue;
    }
    const size_t length = text.starts_with("${") ? 2 : context.advance(text);
    result += text.substr(0, length);
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace run::plan
