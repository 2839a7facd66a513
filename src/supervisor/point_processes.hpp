#pragma once

#include <map>
#include <vector>

#include "base/process.hpp"
#include "store/run_folder.hpp"

namespace run::supervisor {

// Starts a run's job script or supervisor, in the run's working folder and with its output in the job's log.
pid_t start_supervisor(const store::RunFolder& folder, const Strings& command, Env env);

// The supervisors of points that run side by side. The caller chooses a number for each.
class PointProcesses {
 public:
  void start(size_t point, const store::RunFolder& folder, const Strings& command, const Env& env) {
    running_[point] = start_supervisor(folder, command, env);
  }

  bool is_empty() const { return running_.empty(); }
  void signal(size_t point, int signal) const;
  void signal_all(int signal) const;

  // Reaps the children of this process, and returns the points among them.
  std::vector<size_t> reap_exited();

 private:
  std::map<size_t, pid_t> running_;
};

}  // namespace run::supervisor
