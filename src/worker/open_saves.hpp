#pragma once

#include "checkpoint/pattern.hpp"

namespace run::worker {

// Finds the matches of recovery.checkpoint_glob that this worker's ranks are writing.
class OpenSaves {
 public:
  // The constructor, `find_places` and `unfinished_folder` read the shared file system, and may block.
  explicit OpenSaves(checkpoint::Pattern pattern)
      : pattern_(std::move(pattern)), places_(pattern_.places()) {}

  // The places must be looked up again, since the running program may create a symbolic link on the pattern's
  // path.
  std::vector<checkpoint::Pattern::Place> find_places() const { return pattern_.places(); }
  void set_places(std::vector<checkpoint::Pattern::Place> places) { places_ = std::move(places); }

  // Returns the matching files that are open for writing. Given a signal, it skips processes that can handle
  // it.
  Strings files(std::optional<int> signal) const;

  // A checkpoint folder is saved file by file, with pauses in which no file is open. This returns the folder
  // that was the newest match at the first call, until nothing has been written to it for a few seconds.
  std::optional<std::string> unfinished_folder();

 private:
  checkpoint::Pattern pattern_;
  std::vector<checkpoint::Pattern::Place> places_;
  std::optional<fs::path> folder_;
  double first_call_at_ = 0;
};

}  // namespace run::worker
