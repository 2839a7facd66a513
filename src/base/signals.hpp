#pragma once

#include <csignal>
#include <optional>
#include <string>
#include <vector>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace run {

std::string signal_name(int signal);

// For "TERM", "SIGTERM" or "15"; 0 if there is no such signal.
int signal_named(const std::string& name);

// Holds signals back for the rest of the process's life, and hands them over through a descriptor.
class Signals {
 public:
  // INT, TERM, QUIT and HUP (unless under nohup): the requests to end.
  static Signals endings(const std::vector<int>& more = {});
  // Those, CHLD, the warnings, and any more that are given.
  static Signals for_parent(std::vector<int> more = {});

  // USR1 and USR2, which Slurm sends ahead of a job's end if asked to.
  static bool is_warning(int signal) { return signal == SIGUSR1 || signal == SIGUSR2; }

  // Whether a request to end is being held back, for long work to give up early.
  static bool ending_is_pending();

  int fd() const { return fd_.get(); }
  // The next signal, if one has arrived or does within the time.
  std::optional<int> next(Duration wait = Duration::zero()) const;

 private:
  explicit Signals(const std::vector<int>& more);
  Fd fd_;
};

}  // namespace run
