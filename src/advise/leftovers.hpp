#pragma once

#include <map>

#include "advise/shell.hpp"
#include "base/text.hpp"

namespace run::advise {

// What did not go into a converted config, by the script's lines.
struct Leftovers {
  std::multimap<size_t, std::string> not_converted;
  std::multimap<size_t, std::string> not_needed;

  void give_up(const Statement& statement, const std::string& why) {
    not_converted.emplace(statement.line, quote(statement, why));
  }
  void skip(const Statement& statement, const std::string& why) {
    not_needed.emplace(statement.line, quote(statement, why));
  }

  // For a statement that is kept.
  void check_arguments(const Statement& statement) {
    for (const Word& word : shell_words(statement.text)) {
      const auto uses = [&](const char* name) {
        return uses_variable(word.raw, name) && !contains(word.raw, "awk");
      };
      if (!word.literal && (uses("1") || uses("2") || uses("@") || uses("*")))
        return give_up(statement,
                       "a run has no arguments of the script's: put them in [params], and use {params.NAME}");
    }
  }

 private:
  static std::string quote(const Statement& statement, const std::string& why) {
    constexpr size_t kLongest = 80;
    const std::string line = statement.text.substr(0, std::min(kLongest, statement.text.find('\n')));
    return printable(line) + (line.size() < statement.text.size() ? " ... (" : " (") + why + ")";
  }
};

}  // namespace run::advise
