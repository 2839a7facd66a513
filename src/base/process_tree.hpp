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
  uint64_t handled = 0;  // a bit for each signal that it catches or holds back
  std::string start_time;
  uint64_t ignored = 0;

  bool ignores(int signal) const { return ((ignored >> (signal - 1)) & 1) != 0; }
  bool handles(int signal) const { return ((handled >> (signal - 1)) & 1) != 0; }
};

// Nothing if the process is gone.
std::optional<ProcessInfo> process_info(pid_t pid);

// Looks at the process again. Returns nothing if it is gone, or if another now has its id.
std::optional<ProcessInfo> current_state(const ProcessInfo& process);

// A file of /proc/PID; empty if it cannot be read.
std::string process_file(pid_t pid, const std::string& name);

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

// Sends the signal to every descendant, and says whether any took it.
bool signal_descendants(int signal);

// Kills every descendant but those given and theirs, and waits until they are gone.
void kill_descendants_except(const std::vector<ProcessInfo>& spared);

// Kills every descendant and waits until all are gone. Needs adopt_orphans.
void kill_descendants();

// While it lives, no descendant of this process can get away, and none outlives it.
class DescendantKiller {
 public:
  DescendantKiller();
  DescendantKiller(const DescendantKiller&) = delete;
  DescendantKiller& operator=(const DescendantKiller&) = delete;
  ~DescendantKiller();
};

// Tells one process from all others that have had or will have its id. Empty if it has ended.
std::string process_stamp(pid_t pid);

// When this process began, before any exec, in epoch seconds.
double own_start_time();

}  // namespace run
