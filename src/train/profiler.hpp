#pragma once

#include "run/session.hpp"

namespace run::train {

// Traces train.profile_steps steps of the main rank, in the format of Chrome and Perfetto. A trace that is
// cut short, by a stop or an error, is written too.
class Profiler {
 public:
  explicit Profiler(const Session& session);
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;
  ~Profiler() { flush(); }

  void before_step();
  void flush() noexcept;

 private:
  const Session& session_;
  int64_t first_;
  int64_t count_;
  int64_t steps_ = 0;  // steps that have begun
  bool tracing_ = false;
};

}  // namespace run::train
