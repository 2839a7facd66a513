#pragma once

#include <optional>

#include "base/fd.hpp"
#include "base/units.hpp"

namespace run {

// Holds signals back for the rest of the process's life, and hands them over through a descriptor.
class Signals {
 public:
  // INT, TERM, QUIT and HUP (unless under nohup): the requests to end.
  static Signals endings();
  // Those and CHLD. USR1 and USR2, which Slurm sends as warnings, are ignored.
  static Signals for_parent();

  // Whether a request to end is being held back, for long work to give up early.
  static bool ending_is_pending();

  int fd() const { return fd_.get(); }
  // The next signal, if one has arrived or does within the time.
  std::optional<int> next(Duration wait = Duration::zero()) const;

 private:
  explicit Signals(bool children);
  Fd fd_;
};

}  // namespace run
