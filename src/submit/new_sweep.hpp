#pragma once

#include "submit/new_run.hpp"

namespace run::submit {

// The points that one submit creates, in a new sweep or in one that it extends. Unless `keep` is called, the
// destructor removes them again, and a new sweep with them.
class NewPoints {
 public:
  NewPoints(const config::Sweep& sweep, const std::optional<store::Sweep>& extended,
            const RunOptions& run_options, const Invocation& invocation);

  const store::Sweep& sweep() const { return record_; }
  const std::vector<store::RunFolder>& folders() const { return claimed_.folders; }
  void keep(bool kept = true);

 private:
  struct Claimed {
    Claimed() = default;
    Claimed(const Claimed&) = delete;
    Claimed& operator=(const Claimed&) = delete;
    ~Claimed();

    std::vector<store::RunFolder> folders;
    bool is_kept = false;
  };

  void claim_folders(size_t count);
  void link_evaluations(const config::Sweep& sweep, const RunOptions& run_options,
                        const Invocation& invocation);

  std::optional<store::NewRun> new_sweep_;
  store::Sweep record_;
  Claimed claimed_;
};

}  // namespace run::submit
