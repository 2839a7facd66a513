#pragma once

#include <filesystem>
#include <optional>

#include "advise/draft.hpp"
#include "advise/leftovers.hpp"

namespace run::advise {

// A statement that is only NAME=value, perhaps after export.
struct Assignment {
  std::string name;
  Word word;
  bool exported = false;

  std::string value() const { return word.text.substr(name.size() + 1); }
  bool is_array() const { return word.raw.substr(name.size() + 1).starts_with('('); }
};
std::optional<Assignment> assignment_in(const std::string& statement);

bool is_requeue_hack(const std::string& statement);

// Turns the lines before a script's training into [setup] and [env]. It takes them from the last to the
// first, so that it knows what is used later.
class SetUp {
 public:
  SetUp(Draft& draft, Leftovers& leftovers, std::string command, std::filesystem::path cwd)
      : draft_(draft), leftovers_(leftovers), cwd_(std::move(cwd)), for_ranks_(std::move(command)) {}

  void add_before(const Statement& statement);
  void write();

 private:
  void add_assignment(const Statement& statement, const Assignment& assignment);
  void add_cd(const Statement& statement, const Word& folder);
  void add_for_ranks(const std::string& line);
  Strings set_for_ranks(const Words& words) const;
  bool job_uses(const std::string& name) const;

  Draft& draft_;
  Leftovers& leftovers_;
  std::filesystem::path cwd_;
  std::string for_ranks_;  // all the bash that runs in a rank
  Strings job_;            // last first
  Strings rank_;
  Strings in_env_;
  bool changes_folder_ = false;
};

}  // namespace run::advise
