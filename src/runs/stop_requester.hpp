#pragma once

#include <map>
#include "runs/wait_for_end.hpp"

namespace run::runs {

// Asks runs to stop or to be cancelled. It leaves a request in each run's folder, which outlasts any requeue,
// and then signals whatever is running.
class StopRequester {
 public:
  StopRequester(std::string label, bool cancel, const Env& env, int cancel_fd)
      : label_(std::move(label)), cancel_(cancel), controller_(env, cancel_fd) {}

  bool has_asked() const { return !asked_.empty(); }
  bool has_asked(const store::RunFolder& folder) const { return asked_.contains(folder.dir); }

  // Call it again with the runs that have not ended, since one may have moved on to another job.
  void ask(const Runs& runs);

 private:
  using Target = std::pair<int, std::optional<std::string>>;  // a launch and its job

  void try_slurm(const std::function<void()>& call, bool is_unchecked);
  bool is_confirmed(const Run& run, const slurm::Job& job);
  void signal_run(const Run& run) const;

  std::string label_;
  bool cancel_;
  slurm::Controller controller_;
  std::map<fs::path, Target> asked_;
  bool unreachable_ = false;  // in this round
  bool warned_ = false;
};

}  // namespace run::runs
