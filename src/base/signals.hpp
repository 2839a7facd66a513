#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace run {

std::string signal_name(int signal);

// Returns the number for a name such as "TERM", "SIGTERM" or "15", or 0 if there is no such signal.
int signal_named(const std::string& name);

// Blocks signals for the rest of the process's life, and delivers them through a descriptor.
class Signals {
 public:
  // The signals that ask a process to end: INT, TERM, QUIT and, unless under nohup, HUP.
  static Signals endings(const std::vector<int>& more = {});
  // The same signals, and also CHLD, USR1, USR2 and any that are given.
  static Signals for_parent(std::vector<int> more = {});

  // USR1 and USR2, which Slurm sends ahead of a job's end if asked to.
  static bool is_warning(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

  // Whether one of the signals to end is pending. Long work checks this to give up early.
  static bool ending_is_pending();

  int fd() const { return fd_.get(); }
  // Returns the next signal, and waits up to `wait` for one.
  std::optional<int> next(Duration wait = Duration::zero()) const;

 private:
  explicit Signals(const std::vector<int>& more);
  Fd fd_;
};

}  // namespace run
