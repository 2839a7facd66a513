#include "plan/placeholders.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"

namespace run::plan {
namespace {

// Tracks bash's quoting through a text, to know whether the next character is inside quotes, a comment or a
// $(...).
class ShellContext {
 public:
  // Processes the first token of the text, and returns its length.
  size_t advance(std::string_view text) {
    const char c = text.front();
    const char inside = open_.back();
    const bool word_start = contains(" \t\n;", {&previous_, 1});
    previous_ = c;
    if (inside == '\'' || inside == '#') {
      if (c == (inside == '#' ? '\n' : '\'')) open_.pop_back();
    } else if (c == '\\') {
      return std::min<size_t>(2, text.size());
    } else if (text.starts_with("<<<")) {
      return 3;
    } else if (c == '`' || (inside != '"' && (text.starts_with("<<") || text.starts_with("$'")))) {
      unknown_ = true;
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

  // True once the text has had syntax whose quoting rules this class does not implement.
  bool is_unknown() const { return unknown_; }

  std::string quote(const std::string& value) const {
    const char inside = open_.back();
    if (inside == '#') return replace_all(value, "\n", " ");
    if (shell_quote(value) == value || (inside != '"' && inside != '\'')) return shell_quote(value);
    return inside + shell_quote(value) + inside;
  }

 private:
  std::string open_ = " ";
  char previous_ = ' ';
  bool unknown_ = false;
};

}  // namespace

bool is_key_placeholder(std::string_view name) {
  return contains(name, ".") && !has({"sweep", "metrics", "evaluate", "after"}, config::table_of(name)) &&
         has(config::tables(), config::table_of(name));
}

// The name in the placeholder that the text starts with; empty if it starts with none.
std::string_view Placeholders::name_at(std::string_view text) const {
  if (!text.starts_with('{')) return {};
  const auto* end = std::find_if_not(text.begin() + 1, text.end(),
                                     [](char c) { return is_word_char(c) || c == '.' || c == '-'; });
  if (end == text.end() || *end != '}') return {};
  const std::string_view name(text.begin() + 1, end);
  const bool is_handed_on = name.starts_with("after.") && config_.has(name);
  return is_key_placeholder(name) || is_handed_on || extra_.contains(name) || name == "local_dir"
             ? name
             : std::string_view();
}

std::string Placeholders::value_of(std::string_view name, std::string_view key) const {
  if (const auto found = extra_.find(name); found != extra_.end()) return found->second;
  if (config_.has(name)) return config::plain_text(config_.value(name));
  if (name == "resources.ranks_per_node") return std::to_string(config_.ranks_per_node());
  if (name == "local_dir")
    config_.reject(key, fmt::format("{} cannot use {{local_dir}}, which differs between nodes", key),
                   "use it in setup.node");
  const Strings set = config_.names_in(config::table_of(name));
  config_.reject(
      key, fmt::format("{} uses {{{}}}, which is not set", key, name),
      fmt::format("set it, or write {{{{{}}}}} for the plain text{}", name,
                  set.empty() ? "" : fmt::format("; [{}] has {}", config::table_of(name), join(set, ", "))));
}

std::string Placeholders::substitute(std::string_view text, std::string_view key, bool shell) const {
  std::string result;
  ShellContext context;
  while (!text.empty()) {
    const std::string_view name = name_at(text);
    const std::string_view escaped = text.starts_with("{{") ? name_at(text.substr(1)) : std::string_view();
    size_t length = text.starts_with("${") ? 2 : 1;
    if (!escaped.empty() && text.substr(escaped.size() + 2).starts_with("}}")) {
      result += text.substr(1, escaped.size() + 2);
      length = escaped.size() + 4;
    } else if (!name.empty()) {
      const std::string value = value_of(name, key);
      if (shell && context.is_unknown() && shell_quote(value) != value && !value.empty()) {
        config_.reject(key,
                       fmt::format("{} has {{{}}} after a here-document, a backtick or $'...', where its "
                                   "value cannot be kept plain text",
                                   key, name),
                       fmt::format("start with value={{{}}}; and use \"$value\" there", name));
      }
      result += shell ? context.quote(value) : value;
      length = name.size() + 2;
    } else {
      if (shell && length == 1) length = context.advance(text);
      result += text.substr(0, length);
    }
    text.remove_prefix(length);
  }
  return result;
}

}  // namespace run::plan
