#pragma once

#include <cstdint>
#include <optional>

#include "base/env.hpp"
#include "base/text.hpp"
#include "base/units.hpp"

namespace run::slurm {

// The calls of libslurm that need no struct layout. Each loads the library in a short-lived child, since
// it may exit or hang when it cannot find its configuration, and caches end times for a minute.
// Each returns nothing, or false, if the library is missing, of an unknown version, or fails.
class Library {
 public:
  // RUN_LIBSLURM names the file to load, or is "none". Else it is looked for beside sbatch and by its name.
  explicit Library(const Env& env, Duration timeout = std::chrono::seconds(15));

  const Strings& candidates() const { return candidates_; }

  std::optional<int64_t> version() const;  // the N of libslurm.so.N
  std::optional<int64_t> end_time(uint32_t job) const;
  bool requeue(uint32_t job, bool only_if_running) const;
  bool kill(uint32_t job, int signal) const;  // SIGKILL cancels

 private:
  Strings candidates_;
  Duration timeout_;
};

}  // namespace run::slurm
