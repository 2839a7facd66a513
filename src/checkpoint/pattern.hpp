#pragma once

#include <string>
#include <vector>

#include "store/history.hpp"

// Matches recovery.checkpoint_glob, which names the checkpoints that a program writes by itself.
namespace run::checkpoint {

class Pattern {
 public:
  // The text is relative to the run folder.
  Pattern(store::RunFolder folder, std::string text);

  const store::RunFolder& folder() const { return folder_; }
  const std::string& text() const { return text_; }

  // Returns all matches, unsorted. The files of `run` itself never match. Throws an Error if a folder cannot
  // be read, so that a read error is never mistaken for a missing checkpoint.
  std::vector<store::CheckpointFile> matches() const;

  // A folder in which matches can be: the run folder, or the target of a symbolic link that the pattern
  // passes through.
  struct Place {
    fs::path name;  // relative to the run folder
    fs::path real;
  };
  std::vector<Place> places() const;

  // Whether a file, given by its real path, is a match, is inside one, or is a temporary file that is named
  // like a match plus a suffix.
  bool covers(const std::vector<Place>& places, const fs::path& file) const;

 private:
  bool is_written_by_run(const fs::path& relative) const;

  store::RunFolder folder_;
  std::string text_;
  fs::path parts_;  // `text_` without its empty and "." parts
};

// When a file, or anything in a folder, was last written. A folder's own time does not show a rewrite.
double last_written(const fs::path& path);

}  // namespace run::checkpoint
