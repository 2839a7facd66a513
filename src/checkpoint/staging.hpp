#pragma once

#include <cstdint>
#include <string>

#include "store/identity.hpp"

// The hidden folders in checkpoints/ that ranks write into before a commit. No resume looks at them.
namespace run::checkpoint {

// Names one save within an attempt.
struct SaveId {
  int64_t step = 0;
  // Counts the saves of this step from 1, so that each has its own folder. It is 0 if the client does not ask
  // for a count, and then all saves of the step use the same folder.
  int repeat = 0;

  auto operator<=>(const SaveId&) const = default;
};

// A client appends the step to this prefix to get its staging folder.
std::string staging_prefix(const store::AttemptRef& attempt, int repeat);
fs::path staging_dir(const store::AttemptRef& attempt, const SaveId& save);
fs::path create_staging_dir(const store::AttemptRef& attempt, const SaveId& save);
std::vector<fs::path> staging_dirs_of(const store::AttemptRef& attempt);

// If the path is a staging folder or lies in one, the step that it was for.
std::optional<int64_t> step_of_staging_path(const fs::path& path);

// A number that changes as the attempt's staging folders fill.
uintmax_t staged_amount(const store::AttemptRef& attempt);

void remove_staging_dirs(const store::AttemptRef& attempt);

// A new hidden name in checkpoints/, for something that is about to be renamed or deleted.
fs::path scratch_path(const fs::path& checkpoints);

// Removes the scratch paths, and the staging folders of the attempts before the given one.
void remove_leftovers(const fs::path& checkpoints, int before_attempt);

}  // namespace run::checkpoint
