#include "plan/shell.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/process.hpp"

namespace run::plan {
namespace {

constexpr std::string_view kOperatorChars = "|&;<>\n";

bool among(std::string_view chars, char c) { return chars.find(c) != std::string_view::npos; }

// The length of the (...), {...}, `...` or quoted text that the text starts with.
size_t group_length(std::string_view text) {
  std::string open(1, text.front());
  size_t at = 1;
  for (; at < text.size() && !open.empty(); ++at) {
    const char c = text[at];
    const char inside = open.back();
    const bool is_code = inside == '(' || inside == '{';
    if (c == (inside == '(' ? ')' : inside == '{' ? '}' : inside)) {
      open.pop_back();
    } else if (inside == '\'') {
      continue;
    } else if (c == '\\') {
      ++at;
    } else if (inside == '(' && c == '#' && among(" \t\n", text[at - 1])) {
      at = std::min(text.find('\n', at), text.size());
    } else if ((is_code && (c == inside || among("'\"`", c))) || (text[at - 1] == '$' && among("({", c))) {
      open += c;
    }
  }
  return std::min(at, text.size());
}

// The length of the expansion that the text starts with, or 0 if it starts with none.
size_t expansion_length(std::string_view text, bool is_quoted) {
  if (text.front() == '`') return group_length(text);
  if (text.size() < 2) return 0;
  if (!is_quoted && among("<>", text[0]) && text[1] == '(') return 1 + group_length(text.substr(1));
  if (text.front() != '$') return 0;
  if (among(is_quoted ? "({" : "({'", text[1])) return 1 + group_length(text.substr(1));
  if (is_digit(text[1]) || among("@*#?$!-", text[1])) return 2;
  const auto length = std::find_if_not(text.begin() + 1, text.end(), is_word_char) - text.begin();
  return length > 1 ? static_cast<size_t>(length) : 0;
}

// Removes the first word from the text, and returns its pieces.
Pieces take_pieces(std::string_view& text) {
  Pieces pieces;
  char quote = 0;
  size_t at = 0;
  const auto add_text = [&](std::string_view plain, bool is_quoted) {
    if (pieces.empty() || pieces.back().is_expansion || pieces.back().is_quoted != is_quoted)
      pieces.push_back({"", false, is_quoted, at});
    pieces.back().text += plain;
  };
  while (at < text.size()) {
    const std::string_view rest = text.substr(at);
    const char c = rest.front();
    size_t length = quote == '\'' ? 0 : expansion_length(rest, quote != 0);
    if (length > 0) {
      pieces.push_back({std::string(rest.substr(0, length)), true, quote != 0, at});
    } else if (quote == 0 && (among(" \t", c) || among(kOperatorChars, c))) {
      break;
    } else if (c == quote || (quote == 0 && among("'\"", c))) {
      quote = c == quote ? '\0' : c;
    } else if (c == '\\' && rest.size() > 1 && (quote == 0 || (quote == '"' && among("$`\"\\\n", rest[1])))) {
      if (rest[1] != '\n') add_text(rest.substr(1, 1), true);
      length = 2;
    } else {
      length = quote == 0 && c == '(' ? group_length(rest) : 1;
      add_text(rest.substr(0, length), quote != 0);
    }
    at += std::max<size_t>(length, 1);
  }
  text.remove_prefix(at);
  return pieces;
}

Word take_word(std::string_view& text) {
  const std::string_view start = text;
  Word word;
  for (const Piece& piece : take_pieces(text)) {
    word.text += piece.text;
    const bool is_pattern = !piece.is_quoted && piece.text.find_first_of("*?[{(~") != std::string::npos;
    word.literal = word.literal && !piece.is_expansion && !is_pattern;
  }
  word.raw = start.substr(0, start.size() - text.size());
  return word;
}

// Whether a backslash joins the next line to the text. One at the end of a comment does not.
bool continues(const std::string& text) {
  if (!text.ends_with('\\')) return false;
  const Words words = shell_words(text + "\n");
  return words.empty() || words.back().raw != "\n";
}

bool is_keyword(const Word& word) {
  return has({"if", "then", "elif", "else", "fi", "while", "until", "do", "done", "!", "{", "}"}, word.raw);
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
    } else if (among(kOperatorChars, text[number]) && expansion_length(text, false) == 0) {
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

bool has_word(const Words& words, const Strings& texts) {
  return std::ranges::any_of(words, [&](const Word& word) { return has(texts, word.text); });
}

Pieces pieces_of(std::string_view raw_word) { return take_pieces(raw_word); }

Statements shell_statements(const std::string& script, const std::string& file) {
  Statements statements;
  Statement open;
  size_t number = 0;
  for (const std::string& line : split(script + "\n", '\n')) {
    ++number;
    if (open.text.empty() && (trim(line).empty() || trim(line).starts_with('#'))) continue;
    open = open.text.empty() ? Statement{number, line.substr(line.find_first_not_of(" \t"))}
                             : Statement{open.line, open.text + "\n" + line};
    if (continues(open.text) || bash_syntax_error(open.text)) continue;
    if (!shell_words(trim(open.text)).empty())
      statements.push_back({open.line, std::string(trim(open.text))});
    open = {};
  }
  if (open.text.empty()) return statements;
  throw UsageError(fmt::format("{}:{}: bash cannot read what starts here: {}", file, open.line,
                               split(open.text, '\n').front()),
                   "is it the job script? `bash -n` shows what is wrong with it");
}

std::vector<Command> commands_in(std::string_view statement) {
  std::vector<Command> commands(1);
  bool in_test = false;  // && is a part of [[ a && b ]]
  for (const Word& word : shell_words(statement)) {
    Words& words = commands.back().words;
    in_test = word.raw == "[[" || (in_test && word.raw != "]]");
    if (word.is_operator && !in_test && has({";", "&&", "&", ";;"}, word.text)) {
      commands.back().separator = word.text;
      commands.emplace_back();
    } else if (word.raw == "{" && function_in(shell_text(words))) {
      words.clear();
    } else if (!words.empty() || !is_keyword(word)) {
      words.push_back(word);
    }
  }
  std::erase_if(commands, [](const Command& command) { return command.words.empty(); });
  return commands;
}

bool is_compound(std::string_view statement) {
  return function_in(statement) || std::ranges::any_of(shell_words(statement), [](const Word& word) {
           return has({"then", "do", "esac", "{"}, word.raw);
         });
}

std::optional<std::string> function_in(std::string_view statement) {
  const Words words = shell_words(statement);
  if (words.empty()) return std::nullopt;
  if (words.size() > 1 && words[0].raw == "function") return split(words[1].raw, '(').front();
  const bool has_parentheses = words[0].raw.ends_with("()") || words[0].raw.ends_with("(){") ||
                               (words.size() > 1 && words[1].raw.starts_with("()"));
  if (!has_parentheses || contains(words[0].raw, "=")) return std::nullopt;
  return split(words[0].raw, '(').front();
}

bool calls(std::string_view statement, const Strings& programs) {
  bool starts_command = true;
  for (const Word& word : shell_words(statement)) {
    if (starts_command && has(programs, program_name(word.text))) return true;
    starts_command =
        word.is_operator || is_keyword(word) || word.raw.ends_with(')') || word.raw.ends_with('{');
  }
  return false;
}

bool runs_command(std::string_view text) { return contains_any(replace_all(text, "$((", ""), {"$(", "`"}); }

std::string backslash_escaped(std::string_view text, std::string_view special) {
  std::string escaped;
  for (const char c : text) {
    if (among(special, c)) escaped += '\\';
    escaped += c;
  }
  return escaped;
}

std::string program_name(const std::string& path) { return path.substr(path.rfind('/') + 1); }

bool is_python(const std::string& word) {
  const std::string name = program_name(word);
  return name.starts_with("python") && name.find_first_not_of("0123456789.", 6) == std::string::npos;
}

}  // namespace run::plan
