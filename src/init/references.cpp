#include "init/references.hpp"

#include <algorithm>

namespace run::init {
namespace {

std::string leading_name(std::string_view text) {
  return {text.begin(), std::ranges::find_if_not(text, is_word_char)};
}

// Calls `visit` for each identifier, with the text before it, the identifier, and the text after it.
template <typename Visit>
void for_each_name(std::string_view text, const Visit& visit) {
  for (size_t at = 0; at < text.size();) {
    const std::string name = leading_name(text.substr(at));
    if (!name.empty() && !is_digit(name.front()))
      visit(text.substr(0, at), name, text.substr(at + name.size()));
    at += std::max<size_t>(name.size(), 1);
  }
}

bool is_still_open(std::string_view before, std::string_view open, std::string_view close) {
  const size_t at = before.rfind(open);
  return at != std::string_view::npos && !contains(before.substr(at), close);
}

bool ends_in_arithmetic(std::string_view text) {
  int depth = 0;
  for (size_t at = text.find("(("); at < text.size();) {
    depth += text[at] == '(' ? 1 : text[at] == ')' ? -1 : 0;
    at = depth > 0 ? at + 1 : text.find("((", at);
  }
  return depth > 0;
}

void add_once(Strings& names, const std::string& name) {
  if (!name.empty() && !has(names, name)) names.push_back(name);
}

}  // namespace

Strings variables_read(std::string_view text) {
  Strings names;
  for_each_name(text, [&](std::string_view before, const std::string& name, std::string_view /*after*/) {
    // In arithmetic and in an array index, a variable is read without a $.
    const bool computes = ends_in_arithmetic(before) || text.starts_with("let ") ||
                          (is_still_open(before, "${", "}") && is_still_open(before, "[", "]"));
    if (computes || before.ends_with('$') || before.ends_with("${") || before.ends_with("${#") ||
        before.ends_with("${!"))
      add_once(names, name);
  });
  return names;
}

bool uses_variable(std::string_view text, const std::string& name) { return has(variables_read(text), name); }

Strings variables_set(std::string_view text) {
  Strings names;
  for (const plan::Command& command : plan::commands_in(text)) {
    const std::string written = command.text();
    const bool sets_any_name =
        written.starts_with("((") || written.starts_with("for ((") || written.starts_with("printf -v") ||
        plan::calls(written, {"read", "mapfile", "readarray", "unset", "let", "getopts"}) ||
        (written.starts_with("IFS=") && contains(written, " read "));
    for_each_name(written, [&](std::string_view before, const std::string& name, std::string_view after) {
      const bool has_default = before.ends_with("${") && (after.starts_with(":=") || after.starts_with('='));
      if (sets_any_name || has_default || before == "for ") add_once(names, name);
    });
    for (const plan::Word& word : command.words) {
      const std::string name = leading_name(word.raw);
      if (assigned_in(word) || (word.raw.starts_with(name + "[") && contains(word.raw, "]=")))
        add_once(names, name);
    }
  }
  return names;
}

bool uses_arguments(std::string_view text) {
  const auto is_argument = [](const plan::Piece& piece) {
    if (!piece.is_expansion || piece.text.starts_with("$'")) return false;
    const size_t start = piece.text.starts_with("${") ? 2 : 1;
    const std::string inner = piece.text.substr(start);
    if (inner.empty()) return false;
    if (is_digit(inner[0]) || inner[0] == '@' || inner[0] == '*' || inner == "#" || inner == "#}")
      return true;
    return inner.starts_with("BASH_SOURCE") || uses_arguments(inner.substr(inner[0] == '(' ? 1 : 0));
  };
  return std::ranges::any_of(plan::shell_words(text), [&](const plan::Word& word) {
    // The text of an array, of arithmetic or of a subshell is not split into pieces.
    const size_t group = word.raw.find('(');
    const bool has_group = group != std::string::npos && (group == 0 || word.raw[group - 1] == '=');
    return has_group ? uses_arguments(word.raw.substr(group + 1))
                     : std::ranges::any_of(plan::pieces_of(word.raw), is_argument);
  });
}

std::optional<std::string> assigned_in(const plan::Word& word) {
  const std::string name = leading_name(word.raw);
  const bool assigns = word.raw.starts_with(name + "=") || word.raw.starts_with(name + "+=");
  return !name.empty() && assigns ? std::optional(name) : std::nullopt;
}

std::optional<Assignment> assignment_in(std::string_view statement) {
  plan::Words words = plan::shell_words(statement);
  if (!words.empty() && words.back().raw == ";") words.pop_back();
  const auto name = words.empty() ? std::nullopt : assigned_in(words.back());
  if (!name) return std::nullopt;
  const std::string keyword = plan::shell_text({words.begin(), words.end() - 1});
  const bool exported = keyword == "export" || keyword == "declare -x";
  if (!exported && !has({"", "readonly", "declare", "declare -a", "declare -r", "typeset -a"}, keyword))
    return std::nullopt;
  const std::string& raw = words.back().raw;
  return Assignment{*name, raw.substr(raw.find('=') + 1), exported, raw[name->size()] == '+'};
}

bool is_rank_or_size_variable(const std::string& name) {
  return has({"WORLD_SIZE", "RANK", "LOCAL_RANK", "NODE_RANK", "LOCAL_WORLD_SIZE"}, name);
}

bool is_rank_variable(const std::string& name) {
  return name == "MASTER_ADDR" || name == "MASTER_PORT" || is_rank_or_size_variable(name);
}

}  // namespace run::init
