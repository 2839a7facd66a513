#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "store/run_info.hpp"

// `run submit --from`: a new run that starts with a copy of another's checkpoint, and so resumes from it.
namespace run::submit {

class Fork {
 public:
  // `name` is RUN or RUN:CHECKPOINT, and a sweep stands for its best point. Throws a UsageError if there is
  // no such valid checkpoint.
  Fork(const std::string& name, const Env& env);

  const store::Parent& parent() const { return parent_; }

  // Throws a UsageError if a run with this config could not resume from the checkpoint, and otherwise returns
  // any warnings.
  Strings check(const config::Config& config) const;

  // The copy does not depend on the parent, which may then be pruned or removed.
  void copy_to(const store::RunFolder& folder, const config::Config& config, const std::string& run_id) const;

 private:
  store::RunFolder folder_;
  std::optional<config::Config> config_;
  fs::path checkpoint_;
  bool is_own_file_ = false;   // it matches the parent's recovery.checkpoint_glob
  bool has_finished_ = false;  // the parent has completed, and this is its last checkpoint
  store::Parent parent_;
};

}  // namespace run::submit
