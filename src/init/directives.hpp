#pragma once

#include "init/allocation.hpp"
#include "init/draft.hpp"
#include "init/unconverted_lines.hpp"

namespace run::init {

// Stands for SLURM_ARRAY_TASK_ID, which in a sweep is not the script's number.
constexpr const char* kTaskVariable = "RUN_ARRAY_TASK";

// What a script's #SBATCH lines say that can be converted only together with the rest of it.
struct Directives {
  Allocation allocation;
  bool is_array = false;
  bool is_exclusive = false;
  std::optional<plan::Statement> folder;  // the value of --chdir, and its line
  std::optional<plan::Statement> signal;  // the value of --signal, and its line
  std::optional<size_t> requeue_line;
};

// Writes all other directives to the draft.
Directives convert_directives(const std::string& script, Draft& draft, UnconvertedLines& unconverted);

// Writes those of srun's options that are not counts to the draft, and returns the counts.
Allocation convert_srun_options(const OptionList& srun, size_t line, Draft& draft,
                                UnconvertedLines& unconverted);

}  // namespace run::init
