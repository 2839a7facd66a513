#pragma once

#include <optional>
#include <string>
#include <vector>

// Reading bash, as far as converting a job script needs.
namespace run::advise {

struct Word {
  std::string raw;
  std::string text;          // without its quotes and escapes
  bool literal = true;       // bash would expand nothing in it
  bool is_operator = false;  // |, &&, ; or a redirection
};
using Words = std::vector<Word>;

// Comments are dropped, and a line break is the operator ";".
Words shell_words(std::string_view text);

// As they were written.
std::string shell_text(const Words& words);

// A command, an if, a loop or a function, with all of its lines.
struct Statement {
  size_t line = 0;
  std::string text;
};
// Throws a UsageError, which names `file`, if one never ends.
std::vector<Statement> shell_statements(const std::string& script, const std::string& file);

// Whether the text has $NAME or ${NAME.
bool uses_variable(std::string_view text, const std::string& name);

bool is_python(const std::string& word);

}  // namespace run::advise
