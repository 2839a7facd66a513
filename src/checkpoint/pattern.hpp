#pragma once

#include <string>
#include <vector>

#include "store/history.hpp"

// Matching recovery.checkpoint_glob, which names the checkpoints that a program writes by itself.
namespace run::checkpoint {

class Pattern {
 public:
  // The text is relative to the run folder.
  Pattern(store::RunFolder folder, std::string text);

  const store::RunFolder& folder() const { return folder_; }
  const std::string& text() const { return text_; }

  // Every match, in no order. What `run` itself keeps in the folder never matches. Throws an Error if a
  // folder on the way cannot be read, so that this is never taken for "there is none".
  std::vector<store::CheckpointFile> matches() const;

  // The run folder, and each link on the pattern's way that may lead out of it.
  struct Place {
    fs::path name;  // relative to the run folder
    fs::path real;
  };
  std::vector<Place> places() const;

  // Whether a file, given by its real path, is a match, a part of one, or a draft of one with a suffix.
  bool covers(const std::vector<Place>& places, const fs::path& file) const;

 private:
  bool is_runs_own(const fs::path& relative) const;

  store::RunFolder folder_;
  std::string text_;
  fs::path parts_;  // the same, without empty parts
};

// When a file, or anything in a folder, was last written. A folder's own time does not show a rewrite.
double last_written(const fs::path& path);

}  // namespace run::checkpoint
