#include "worker/program.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>

#include "base/error.hpp"

namespace run::worker {
namespace {

bool is_shell(const ProcessInfo& process) {
  return has({"bash", "sh", "dash", "zsh", "ksh", "ash", "csh", "tcsh", "fish"}, process.name) ||
         process.name.ends_with(".sh");
}

// These start a program and read its output, and pass no signal on.
bool is_launcher(const ProcessInfo& process) { return has({"conda", "time"}, process.name); }

// These pass TERM on, but kill the program a few seconds later. They rename themselves to "mamba run ...".
bool is_mamba_launcher(const ProcessInfo& process) {
  return process.name.starts_with("mamba") || process.name.starts_with("micromamba");
}

std::vector<ProcessInfo> find_program_in(const ProcessTree& tree, const ProcessInfo& process, int signal,
                                         const WaitsForChild& waits) {
  const bool handles = process.handles(signal);
  const bool is_wrapper = is_shell(process) || is_mamba_launcher(process) ||
                          (!handles && (is_launcher(process) || waits(process.pid)));
  if (!is_wrapper) return {process};
  std::vector<ProcessInfo> below;
  for (const ProcessInfo& child : tree.children(process.pid))
    std::ranges::move(find_program_in(tree, child, signal, waits), std::back_inserter(below));
  // A process that handles the signal is the program, and a `tee` beside it is not.
  std::vector<ProcessInfo> ready = below;
  std::erase_if(ready, [&](const ProcessInfo& one) { return !one.handles(signal); });
  if (!ready.empty()) return ready;
  if (is_mamba_launcher(process) && !below.empty()) return below;
  if (handles) return {process};  // a script with a trap
  below.insert(below.begin(), process);
  return below;
}

}  // namespace

bool waits_for_child(pid_t pid) { return has({"do_wait", "kernel_wait4"}, process_file(pid, "wchan")); }

std::vector<ProcessInfo> program_of(const ProcessTree& tree, pid_t rank, int signal,
                                    const WaitsForChild& waits) {
  const std::vector<ProcessInfo> family = tree.family(rank);
  return family.empty() ? family : find_program_in(tree, family.front(), signal, waits);
}

std::vector<ProcessInfo> foreground_programs(const ProcessTree& tree, const ProcessInfo& shell, int signal) {
  std::vector<ProcessInfo> found;
  if (!is_shell(shell) || !shell.handles(signal)) return found;
  for (const ProcessInfo& child : tree.children(shell.pid)) {
    // A script starts its background commands with SIGINT ignored.
    if (!child.ignores(SIGINT))
      std::ranges::move(find_program_in(tree, child, signal, waits_for_child), std::back_inserter(found));
  }
  return found;
}

// Python always has a handler for SIGINT, which raises an exception wherever the program is.
bool is_ready_for(const ProcessInfo& process, int signal) {
  return signal != SIGINT && process.handles(signal);
}

std::vector<fs::path> files_being_written(pid_t pid) {
  std::vector<fs::path> files;
  for (OpenFile& file : open_files(pid)) {
    if (file.is_written) files.push_back(std::move(file.path));
  }
  return files;
}

Strings files_being_written_in(const fs::path& folder_name, pid_t pid) {
  const std::string folder = "/" + folder_name.string() + "/";
  Strings names;
  for (const fs::path& path : files_being_written(pid)) {
    const std::string& file = path.native();
    if (const size_t at = file.find(folder); at != std::string::npos)
      names.push_back(file.substr(at + folder.size()));
  }
  return names;
}

}  // namespace run::worker
