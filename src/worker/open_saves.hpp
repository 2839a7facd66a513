#pragma once

#include "checkpoint/pattern.hpp"

namespace run::worker {

// Finds the matches of recovery.checkpoint_glob that this worker's ranks are writing.
class OpenSaves {
 public:
  // This, `find_places` and `unfinished_folder` read the shared file system.
  explicit OpenSaves(checkpoint::Pattern pattern)
      : pattern_(std::move(pattern)), places_(pattern_.places()) {}

  // A program may make a link on the pattern's way only once it runs.
  std::vector<checkpoint::Pattern::Place> find_places() const { return pattern_.places(); }
  void set_places(std::vector<checkpoint::Pattern::Place> places) { places_ = std::move(places); }

  // The matching files that are open for writing. With a signal, only in processes that it would cut short.
  Strings files(std::optional<int> signal) const;

  // A folder is saved file by file, with pauses for gathering the state. This returns the one that had just
  // been written to at the first call, until it has been left alone for a few seconds.
  std::optional<std::string> unfinished_folder();

 private:
  checkpoint::Pattern pattern_;
  std::vector<checkpoint::Pattern::Place> places_;
  std::optional<fs::path> folder_;
  double first_look_ = 0;
};

}  // namespace run::worker
