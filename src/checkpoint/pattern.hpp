#pragma once

#include <string>
#include <vector>

#include "store/history.hpp"

// Matching recovery.checkpoint_glob, which names the checkpoints that a program writes by itself.
namespace run::checkpoint {

class Pattern {
 public:
  // The text is relative to the run folder.
  Pattern(store::RunFolder folder, std::string text) : folder_(std::move(folder)), text_(std::move(text)) {}

  const store::RunFolder& folder() const { return folder_; }
  const std::string& text() const { return text_; }

  // Every match, in no order. What `run` itself keeps in the folder never matches. Throws an Error if a
  // folder on the way cannot be read, so that this is never taken for "there is none".
  std::vector<store::CheckpointFile> matches() const;

  // Whether a file, given by its real path, is a match, a part of one, or a draft of one with a suffix.
  bool covers(const fs::path& file) const;

 private:
  bool is_runs_own(const fs::path& relative) const;

  store::RunFolder folder_;
  std::string text_;
};

}  // namespace run::checkpoint
