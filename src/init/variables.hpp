#pragma once

#include <map>
#include <optional>

#include "init/references.hpp"

namespace run::init {

// What is certain about a script's variables at one point of it. A variable that comes from the environment,
// from a command's output, or from a branch or a loop is unknown.
class Variables {
 public:
  Variables() = default;
  // Starts with the variables that Slurm gives the job.
  explicit Variables(const std::map<std::string, std::string>& from_slurm);

  // Moves on past a statement.
  void follow(const std::string& statement);

  // The one argument that the word becomes.
  std::optional<std::string> value_of(const plan::Word& word) const;

  // The words of the list that this word stands for, as $OPTIONS or "${options[@]}" may.
  std::optional<plan::Words> words_of(const plan::Word& word) const;

  // The text that the word certainly ends with; it may be empty.
  std::string known_end(const plan::Word& word) const;

  // The word with what is known filled in, so that only unknown expansions remain.
  plan::Pieces fill_in(std::string_view raw_word) const;

 private:
  void assign(const Assignment& assignment);
  void forget(const std::string& name);
  void forget_commands();
  plan::Pieces fill_in(const plan::Piece& expansion) const;
  std::optional<std::string> compute(std::string_view expression) const;

  std::map<std::string, plan::Pieces> scalars_;
  std::map<std::string, plan::Words> arrays_;
  Strings set_by_functions_;  // which may be called at any time
};

// Whether the statement runs code from elsewhere, which may read or set any of the script's variables.
bool runs_unseen_code(const std::string& statement);

}  // namespace run::init
