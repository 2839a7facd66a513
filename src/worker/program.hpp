#pragma once

#include <functional>
#include <vector>

#include "base/files.hpp"
#include "base/process_tree.hpp"

// Inspecting the processes of a rank.
namespace run::worker {

// Whether the process only waits for its children, so that it might be a wrapper.
using WaitsForChild = std::function<bool(pid_t)>;
bool waits_for_child(pid_t pid);

// Returns the processes of a rank that should get this signal: the program itself, without the shells and
// wrappers above it that the signal would kill, and without its children, such as data loaders.
std::vector<ProcessInfo> program_of(const ProcessTree& tree, pid_t rank, int signal,
                                    const WaitsForChild& waits = waits_for_child);

// A shell runs its trap only after its foreground command has ended. This returns that command's program.
std::vector<ProcessInfo> foreground_programs(const ProcessTree& tree, const ProcessInfo& shell, int signal);

// Whether the process has a handler that may let it finish a save.
bool is_ready_for(const ProcessInfo& process, int signal);

std::vector<fs::path> files_being_written(pid_t pid);

// Those of them that lie in a folder of this name, by their paths within it.
Strings files_being_written_in(const fs::path& folder_name, pid_t pid);

}  // namespace run::worker
