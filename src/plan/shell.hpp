#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"

// Parses as much of bash as is needed to convert a job script.
namespace run::plan {

struct Word {
  std::string raw;
  std::string text;          // without its quotes and escapes
  bool literal = true;       // bash would expand nothing in it
  bool is_operator = false;  // |, &&, ; or a redirection
};
using Words = std::vector<Word>;

// Comments are dropped, and a line break is the operator ";".
Words shell_words(std::string_view text);

// Joins the words as they were written, with their quotes.
std::string shell_text(const Words& words);

// Whether one of the words, without its quotes, is in `texts`.
bool has_word(const Words& words, const Strings& texts);

// A part of a word: either plain text, or one expansion such as $NAME, ${NAME:-1} or $(date).
struct Piece {
  std::string text;
  bool is_expansion = false;
  bool is_quoted = false;
  size_t offset = 0;  // in the word as it was written
};
using Pieces = std::vector<Piece>;
Pieces pieces_of(std::string_view raw_word);

// A command, an if, a loop or a function, with all of its lines.
struct Statement {
  size_t line = 0;
  std::string text;
  bool must_succeed = false;  // && joined it to the next one
};
using Statements = std::vector<Statement>;

// Throws a UsageError that names `file` if a statement is incomplete or has a syntax error.
Statements shell_statements(const std::string& script, const std::string& file);

// One of the commands that ;, &, && or a line break separate in a statement, without keywords such as `if`
// and `do`.
struct Command {
  Words words;
  std::string separator;  // the operator after it, if there is one

  std::string text() const { return shell_text(words); }
};
std::vector<Command> commands_in(std::string_view statement);

// Whether it is an if, a loop, a group or a function.
bool is_compound(std::string_view statement);

// The name of the function that the statement defines.
std::optional<std::string> function_in(std::string_view statement);

// Whether one of these programs is started anywhere in the statement.
bool calls(std::string_view statement, const Strings& programs);

// Whether the text has $(command) or `command`.
bool runs_command(std::string_view text);

// Puts a backslash before each character of the text that is in `special`.
std::string backslash_escaped(std::string_view text, std::string_view special);

// The last part of a path.
std::string program_name(const std::string& path);

bool is_python(const std::string& word);

}  // namespace run::plan
