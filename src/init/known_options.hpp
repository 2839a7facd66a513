#pragma once

#include "init/variables.hpp"
#include "plan/options.hpp"

namespace run::init {

// The options of a program that we know. Each list is of names with spaces between them; "N:nodes" also gives
// the short form.
struct KnownOptions {
  std::string_view with_value;     // which may be the next word
  std::string_view without_value;  // or with one only after a =
};

// Those of sbatch and srun.
extern const KnownOptions kSlurmOptions;

struct WrittenOption {
  std::string name;                  // the long one, in full
  std::optional<std::string> value;  // if it has one, and that is certain
  std::string text;                  // as the script has it
  bool is_known = true;
  bool has_unknown_value = false;

  plan::Option option() const { return {name, value}; }
};

struct OptionList {
  std::vector<WrittenOption> options;
  // The word at which reading stopped, since it may be an option, or an option's value, or the program.
  std::optional<std::string> unclear_word;

  // The last one with one of these names.
  const WrittenOption* find(const Strings& names) const;
};

// Takes the options that start at `at` out of the words, and opens the variables that hold some.
OptionList take_options(plan::Words& words, size_t at, const KnownOptions& known, const Variables& variables);

// While the word at `at` stands for a list of words, puts those in its place.
void open_lists(plan::Words& words, size_t at, const Variables& variables);

}  // namespace run::init
