#pragma once

#include "init/allocation.hpp"
#include "init/known_options.hpp"
#include "init/script_draft.hpp"

namespace run::init {

// Replaces SLURM_ARRAY_TASK_ID in the script, because a sweep numbers its array tasks differently.
constexpr const char* kTaskVariable = "RUN_ARRAY_TASK";

// The #SBATCH options that can be converted only together with the rest of the script.
struct Directives {
  Allocation allocation;
  bool is_array = false;
  bool is_exclusive = false;
  std::optional<plan::Statement> folder;  // the value of --chdir, and its line
  std::optional<plan::Statement> signal;  // the value of --signal, and its line
  std::optional<size_t> requeue_line;
};

// Writes the #SBATCH options to the draft, except for those that it returns in Directives.
Directives convert_directives(const std::string& script, ScriptDraft& draft);

// Returns the srun options that count nodes, tasks, CPUs or GPUs, and writes the other options to the draft.
Allocation convert_srun_options(const OptionList& srun, size_t line, ScriptDraft& draft);

}  // namespace run::init
