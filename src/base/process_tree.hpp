#pragma once

#include <sys/types.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace run {

struct ProcessInfo {
  pid_t pid = 0;
  pid_t parent = 0;
  pid_t group = 0;
  std::string name;
  char state = '?';      // as ps shows it
  uint64_t handled = 0;  // a bit for each signal that it catches or blocks
  std::string start_time;
  uint64_t ignored = 0;
  int64_t cpu_ticks = 0;   // with those of the children that it has waited for
  bool is_forked = false;  // it has started no program of its own, so it may share memory with its parent

  bool ignores(int signal) const { return ((ignored >> (signal - 1)) & 1) != 0; }
  bool handles(int signal) const { return ((handled >> (signal - 1)) & 1) != 0; }
};

// Returns nothing if the process is gone.
std::optional<ProcessInfo> process_info(pid_t pid);

// Looks at the process again. Returns nothing if it is gone, or if another now has its id.
std::optional<ProcessInfo> current_state(const ProcessInfo& process);

// Reads a file in /proc/PID. The result is empty if the file cannot be read.
std::string process_file(pid_t pid, const std::string& name);

// Reads a line such as "oom_kill 3" or "MemTotal:   16384 kB" from one of the kernel's tables.
std::optional<int64_t> number_named(const std::string& name, const std::string& table);

// The processes of this machine at one moment.
class ProcessTree {
 public:
  static ProcessTree scan();
  explicit ProcessTree(std::vector<ProcessInfo> all) : all_(std::move(all)) {}

  std::vector<ProcessInfo> children(pid_t pid) const;
  std::vector<ProcessInfo> descendants(pid_t pid) const;  // parents first
  std::vector<ProcessInfo> family(pid_t pid) const;       // the process itself too

 private:
  std::vector<ProcessInfo> all_;
};

// Sends the signal to every descendant, and returns whether there was any. It spares the given processes,
// their descendants and their process groups.
bool signal_descendants(int signal, const std::vector<pid_t>& spared = {});

// Kills every descendant except the given processes and their descendants, and waits until they are gone.
void kill_descendants_except(const std::vector<ProcessInfo>& spared);

// Kills every descendant and waits until all are gone. Needs adopt_orphans.
void kill_descendants();

// Adopts all orphaned descendants of this process, and kills every descendant when it is destroyed.
class DescendantKiller {
 public:
  DescendantKiller();
  DescendantKiller(const DescendantKiller&) = delete;
  DescendantKiller& operator=(const DescendantKiller&) = delete;
  ~DescendantKiller();
};

// Returns a string that tells a process from any other with the same id, or an empty one if it has ended.
std::string process_stamp(pid_t pid);

// Returns when this process began, before any exec, in seconds since the epoch.
double own_start_time();

struct OpenFile {
  std::filesystem::path path;
  bool is_written = false;
};

// The list is cut short if the process ends meanwhile, and empty if it hides its files.
std::vector<OpenFile> open_files(pid_t pid);

}  // namespace run
