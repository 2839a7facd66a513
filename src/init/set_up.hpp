#pragma once

#include <filesystem>

#include "init/script_draft.hpp"

namespace run::init {

// What the set-up conversion needs to know about the training command.
struct SetUpNeeds {
  std::string command;      // the command of one rank
  std::string launch_line;  // the original line, with srun and the launcher
  // Variables that run or srun would overwrite before the rank starts. The program must get the script's
  // values.
  Strings overwritten;
  std::filesystem::path cwd;
};

// Converts the statements before the training command to [setup] and [env]. A statement is kept unchanged,
// unless it certainly has no effect on the program. Returns the statements that were kept.
plan::Statements convert_set_up(const plan::Statements& statements, const SetUpNeeds& needs,
                                ScriptDraft& draft);

}  // namespace run::init
