#pragma once

#include "init/variables.hpp"

namespace run::init {

// The known options of a program, as lists of names separated by spaces. "N:nodes" means that -N is the short
// form of --nodes.
struct KnownOptions {
  std::string_view with_value;     // the value may be the next word
  std::string_view without_value;  // flags, and options whose value must follow a =
};

// The options of sbatch and srun.
extern const KnownOptions kSlurmOptions;

struct WrittenOption {
  std::string name;                  // the full long name
  std::optional<std::string> value;  // empty if there is none, or if it is unknown
  std::string text;                  // as written in the script
  bool is_known = true;
  bool has_unknown_value = false;
};

struct OptionList {
  std::vector<WrittenOption> options;
  // The word at which parsing stopped, because it could be an option, an option's value or the program.
  std::optional<std::string> unclear_word;

  // Returns the last option with one of these names, or null.
  const WrittenOption* find(const Strings& names) const;
};

// Removes the options that start at index `at` from `words`, and returns them. Variables that hold options
// are expanded first.
OptionList take_options(plan::Words& words, size_t at, const KnownOptions& known, const Variables& variables);

// Replaces the word at index `at` by its items, for as long as it is a variable that holds a list of words.
void expand_lists(plan::Words& words, size_t at, const Variables& variables);

}  // namespace run::init
