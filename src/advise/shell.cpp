#include "advise/shell.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

#include "base/process.hpp"

namespace run::advise {
namespace {

constexpr std::string_view kOperatorChars = "|&;<>\n";

bool among(std::string_view chars, char c) { return chars.find(c) != std::string_view::npos; }

// The length of the (...), {...} or `...` that the text starts with.
size_t group_length(std::string_view text) {
  const char open = text.front();
  const char close = open == '(' ? ')' : open == '{' ? '}' : open;
  int depth = 1;
  size_t length = 1;
  for (; length < text.size() && depth > 0; ++length)
    depth += text[length] == close ? -1 : text[length] == open ? 1 : 0;
  return length;
}

Word take_word(std::string_view& text) {
  Word word;
  char quote = 0;
  size_t at = 0;
  while (at < text.size() && (quote != 0 || (!among(" \t", text[at]) && !among(kOperatorChars, text[at])))) {
    const char c = text[at];
    const char next = at + 1 < text.size() ? text[at + 1] : ' ';
    const bool after_dollar = at > 0 && text[at - 1] == '$';
    size_t length = 1;
    if (c == quote || (quote == 0 && among("'\"", c))) {
      quote = c == quote ? '\0' : c;
    } else if (quote == '\'') {
      word.text += c;
    } else if (c == '\\' && (quote == 0 || among("$`\"\\\n", next))) {
      if (next != '\n') word.text += next;
      length = 2;
    } else {
      if (c == '`' || (c == '(' && (quote == 0 || after_dollar)) || (c == '{' && after_dollar))
        length = group_length(text.substr(at));
      word.literal = word.literal && !among(quote == 0 ? "$`*?[{(~" : "$`", c);
      word.text += text.substr(at, length);
    }
    at = std::min(text.size(), at + length);
  }
  word.raw = text.substr(0, at);
  text.remove_prefix(at);
  return word;
}

}  // namespace

Words shell_words(std::string_view text) {
  Words words;
  while (!text.empty()) {
    const size_t number = text.starts_with("1>") || text.starts_with("2>") ? 1 : 0;
    if (text.starts_with("\\\n")) {
      text.remove_prefix(2);
    } else if (among(" \t", text.front())) {
      text.remove_prefix(1);
    } else if (text.front() == '#') {
      text.remove_prefix(std::min(text.find('\n'), text.size()));
    } else if (among(kOperatorChars, text[number])) {
      const std::string sign(
          text.substr(0, text.front() == '\n' ? 1 : text.find_first_not_of("|&;<>", number)));
      words.push_back({sign, sign == "\n" ? ";" : sign, false, true});
      text.remove_prefix(sign.size());
    } else {
      words.push_back(take_word(text));
    }
  }
  return words;
}

std::string shell_text(const Words& words) {
  std::string text;
  for (const Word& word : words) text += (text.empty() || text.ends_with(">&") ? "" : " ") + word.raw;
  return text;
}

std::vector<Statement> shell_statements(const std::string& script, const std::string& file) {
  std::vector<Statement> statements;
  Statement open;
  size_t number = 0;
  for (const std::string& line : split(script + "\n", '\n')) {
    ++number;
    if (open.text.empty() && (trim(line).empty() || trim(line).starts_with('#'))) continue;
    open = open.text.empty() ? Statement{number, line.substr(line.find_first_not_of(" \t"))}
                             : Statement{open.line, open.text + "\n" + line};
    if (line.ends_with('\\') || bash_syntax_error(open.text)) continue;
    if (!shell_words(trim(open.text)).empty())
      statements.push_back({open.line, std::string(trim(open.text))});
    open = {};
  }
  if (open.text.empty()) return statements;
  throw UsageError(fmt::format("{}:{}: bash cannot read what starts here: {}", file, open.line,
                               split(open.text, '\n').front()),
                   "is it the job script? `bash -n` shows what is wrong with it");
}

bool uses_variable(std::string_view text, const std::string& name) {
  const bool computes = contains(text, "((");  // arithmetic needs no $
  for (size_t at = text.find(name); at != std::string_view::npos; at = text.find(name, at + 1)) {
    const std::string_view before = text.substr(0, at);
    const std::string_view after = text.substr(at + name.size());
    if (!after.empty() && is_word_char(after.front())) continue;
    if (before.ends_with('$') || before.ends_with("${") || before.ends_with("${#") ||
        (computes && at > 0 && !is_word_char(before.back())))
      return true;
  }
  return false;
}

bool is_python(const std::string& word) {
  const std::string name = word.substr(word.rfind('/') + 1);
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
}

}  // namespace run::advise
