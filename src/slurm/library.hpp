#pragma once

#include <cstdint>
#include <optional>

#include "base/env.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace run::slurm {

// The libslurm calls that do not depend on a struct layout. Each one loads the library in a short-lived child
// process, because the library may exit or hang when it cannot find its configuration, and because it caches
// end times for a minute. Each returns nothing or false if the library is missing, has an unknown version, or
// fails.
class Library {
 public:
  // RUN_LIBSLURM names the file to load, or is "none". If it is not set, the library is searched for next to
  // sbatch, and then on the system's library path.
  explicit Library(const Env& env, Duration timeout = std::chrono::seconds(15), int cancel_fd = -1);

  const Strings& candidates() const { return candidates_; }

  std::optional<int64_t> version() const;  // the N of libslurm.so.N
  std::optional<int64_t> end_time(uint32_t job) const;
  bool requeue(uint32_t job, bool only_if_running) const;
  bool kill(uint32_t job, int signal) const;  // SIGKILL cancels

 private:
  template <typename Call>
  std::optional<int64_t> in_child(const Call& call) const;
  template <typename... Args>
  bool succeeds_in_child(const char* name, Args... args) const;

  Strings candidates_;
  Duration timeout_;
  int cancel_fd_;
};

}  // namespace run::slurm
