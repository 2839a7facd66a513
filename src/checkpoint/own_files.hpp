#pragma once

#include <span>

#include "checkpoint/pattern.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

// Resuming from the checkpoints that a program writes by itself.
namespace run::checkpoint {

// Sorts the matches of a pattern, newest first. The clocks of two nodes may differ, so times order only what
// has been written since `before`, the list that the last attempt began with. The rest keep their order
// there.
std::vector<store::CheckpointFile> in_order_written(std::vector<store::CheckpointFile> files,
                                                    const std::vector<store::CheckpointFile>& before);

// The newest match that is not cut short.
std::optional<store::CheckpointFile> newest_whole_file(const Pattern& pattern, const store::History& history);

// Takes the newest match that is not cut short, and that no attempt since the last `run resume` has failed to
// load. If they have all failed to load, the fault is likely the program's, so it takes the newest again.
//
// The program may write over the matches that are passed over, so they first go to set-aside/: a damaged one
// is moved there, and a whole one is copied. The choice is recorded, with each match that is passed over.
std::optional<store::CheckpointFile> find_resume_file(const store::AttemptRef& attempt,
                                                      const Pattern& pattern, const store::History& history,
                                                      store::CoordinatorLog& log);

}  // namespace run::checkpoint
