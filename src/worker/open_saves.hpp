#pragma once

#include "checkpoint/pattern.hpp"

namespace run::worker {

// Finds the matches of recovery.checkpoint_glob that this worker's ranks are writing.
class OpenSaves {
 public:
  // Only one worker `watches_folders`, since that reads the shared file system.
  OpenSaves(checkpoint::Pattern pattern, bool watches_folders)
      : pattern_(std::move(pattern)), watches_folders_(watches_folders) {}

  // The matching files that are open for writing. With a signal, only in processes that it would cut short.
  Strings files(std::optional<int> signal);

  // A folder is saved file by file, with pauses for gathering the state. This returns the one that had just
  // been written to at the first call, until it has been left alone for a few seconds.
  std::optional<std::string> unfinished_folder();

 private:
  checkpoint::Pattern pattern_;
  bool watches_folders_;
  std::optional<std::vector<checkpoint::Pattern::Place>> places_;
  std::optional<fs::path> folder_;
  double first_look_ = 0;
};

}  // namespace run::worker
