#pragma once

#include <map>
#include <optional>

#include "init/references.hpp"

namespace run::init {

// Tracks the known values of a script's variables from one statement to the next. A variable that comes from
// the environment, from a command's output, or from a branch or a loop is unknown.
class Variables {
 public:
  Variables() = default;
  // Starts with the variables that Slurm gives the job.
  explicit Variables(const std::map<std::string, std::string>& from_slurm);

  // Updates the variables for the effects of the next statement.
  void follow(const std::string& statement);

  // Returns the value of the word, if it is known and expands to a single argument.
  std::optional<std::string> value_of(const plan::Word& word) const;

  // Returns the words that a variable such as $OPTIONS or "${options[@]}" expands to, if it holds a list.
  std::optional<plan::Words> words_of(const plan::Word& word) const;

  // The text that the word certainly ends with; it may be empty.
  std::string known_end(const plan::Word& word) const;

  // Expands the known variables in the word, so that only unknown expansions remain.
  plan::Pieces fill_in(std::string_view raw_word) const;

 private:
  void assign(const Assignment& assignment);
  void forget(const std::string& name);
  void forget_commands();
  plan::Pieces fill_in(const plan::Piece& expansion) const;
  std::optional<std::string> compute(std::string_view expression) const;

  std::map<std::string, plan::Pieces> scalars_;
  std::map<std::string, plan::Words> arrays_;
  Strings set_by_functions_;  // always unknown, since a function may be called at any time
};

// Whether the statement runs code from elsewhere, which may read or set any of the script's variables.
bool runs_unseen_code(const std::string& statement);

}  // namespace run::init
