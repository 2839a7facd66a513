#pragma once

#include "plan/shell.hpp"

// Finds the variables that a piece of bash reads and sets. In case of doubt, a variable counts as read or
// set.
namespace run::init {

// The variables that the text may read. This includes those in single quotes, which another shell may expand.
Strings variables_read(std::string_view text);
bool uses_variable(std::string_view text, const std::string& name);

// The variables that the text may set or unset.
Strings variables_set(std::string_view text);

// Whether the text reads the script's arguments, such as $0, $1 or $@.
bool uses_arguments(std::string_view text);

// NAME in a word like NAME=value or NAME+=value.
std::optional<std::string> assigned_in(const plan::Word& word);

// A statement that is only one assignment, perhaps after export, declare or readonly.
struct Assignment {
  std::string name;
  std::string value;  // as written
  bool exported = false;
  bool appends = false;

  bool is_array() const { return value.starts_with('('); }
};
std::optional<Assignment> assignment_in(std::string_view statement);

// Whether this is one of the variables that torchrun, and therefore run, sets for each rank.
bool is_rank_variable(const std::string& name);

// The same, but without MASTER_ADDR and MASTER_PORT.
bool is_rank_or_size_variable(const std::string& name);

}  // namespace run::init
