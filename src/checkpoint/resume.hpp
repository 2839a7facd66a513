#pragma once

#include "checkpoint/catalog.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

// Choosing the committed checkpoint that an attempt resumes from.
namespace run::checkpoint {

struct Skipped {
  Checkpoint checkpoint;
  std::string reason;
  bool damaged = false;  // or else the program failed to load it
};

struct ResumePoint {
  std::optional<Checkpoint> checkpoint;
  std::vector<Skipped> skipped;  // the newer ones, newest first
};

// Whether the attempt ended as a program does that cannot load its checkpoint: with an error of its own that
// has no other known cause, and before any step or save.
bool may_have_failed_to_load(const store::Attempt& attempt);

// The reason to give for passing over the checkpoint that such an attempt was given.
std::string describe_failed_load(const store::Attempt& attempt);

// Takes the newest checkpoint that is not damaged, and that no attempt since the last `run resume` has failed
// to load. If they have all failed to load, the fault is likely the program's, so it takes the newest again.
//
// Checkpoints of `ignored_step` are not considered.
//
// It records the choice, and each checkpoint that it passes over. If there is none to take, it sets those
// aside at once. Otherwise they stay until the attempt commits, so that a later one can try them again.
ResumePoint find_resume_point(const store::AttemptRef& attempt, std::optional<int64_t> ignored_step,
                              store::CoordinatorLog& log);

// Moves the checkpoint out of the reach of commits and pruning, and records and returns where it went.
fs::path set_aside(const Skipped& skipped, store::CoordinatorLog& log);

}  // namespace run::checkpoint
