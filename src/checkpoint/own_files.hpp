#pragma once

#include "checkpoint/pattern.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

// Chooses where to resume among the checkpoints that a program writes by itself.
namespace run::checkpoint {

// Sorts the matches of a pattern, newest first. `before` is the sorted list from the start of the last
// attempt, and files in it keep their order. Only files written since are sorted by time, because the clocks
// of two nodes may differ.
std::vector<store::CheckpointFile> in_order_written(std::vector<store::CheckpointFile> files,
                                                    const std::vector<store::CheckpointFile>& before);

// The newest match that is complete.
std::optional<store::CheckpointFile> newest_whole_file(const Pattern& pattern, const store::History& history);

// Chooses the newest complete match that no attempt since the last `run resume` has failed to load. If all of
// them failed to load, the program is probably at fault, so it chooses the newest again.
//
// The program may overwrite the skipped matches, so they are first saved in set-aside/: a damaged one is
// moved there, and a complete one is copied. The choice and the skipped matches are recorded as events.
std::optional<store::CheckpointFile> find_resume_file(const store::AttemptRef& attempt,
                                                      const Pattern& pattern, const store::History& history,
                                                      store::CoordinatorLog& log);

}  // namespace run::checkpoint
