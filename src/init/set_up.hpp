#pragma once

#include <filesystem>

#include "init/draft.hpp"
#include "init/unconverted_lines.hpp"

namespace run::init {

// What the lines before the training have to prepare.
struct SetUpNeeds {
  std::string command;      // of a rank
  std::string launch_line;  // as the script has it, with srun and the launcher
  // Variables that run or srun would replace on the way to a rank, though the program is to have the
  // script's.
  Strings overwritten;
  std::filesystem::path cwd;
};

// Turns the statements before the training into [setup] and [env]. A statement stays as it is written, unless
// it certainly has no effect on the program. Returns those that stay.
std::vector<plan::Statement> convert_set_up(const std::vector<plan::Statement>& statements,
                                            const SetUpNeeds& needs, Draft& draft,
                                            UnconvertedLines& unconverted);

}  // namespace run::init
