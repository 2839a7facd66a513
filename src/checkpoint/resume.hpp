#pragma once

#include "checkpoint/catalog.hpp"
#include "checkpoint/hashing.hpp"
#include "store/events.hpp"
#include "store/identity.hpp"

// Chooses the committed checkpoint that an attempt resumes from.
namespace run::checkpoint {

struct Skipped {
  Checkpoint checkpoint;
  std::string reason;
  bool damaged = false;  // if false, the program failed to load it
};

struct ResumePoint {
  std::optional<Checkpoint> checkpoint;
  std::vector<Skipped> skipped;  // the newer ones, newest first
};

// Whether the attempt looks like a failure to load its checkpoint: the program raised an error with no other
// known cause, before any training step or save.
bool may_have_failed_to_load(const store::Attempt& attempt);

// The message that explains why the checkpoint of such an attempt is skipped.
std::string describe_failed_load(const store::Attempt& attempt);

// Chooses the newest undamaged checkpoint that no attempt since the last `run resume` has failed to load. If
// all of them failed to load, the program is probably at fault, so it chooses the newest again.
//
// Checkpoints of `ignored_step` are not considered.
//
// It records the choice and each skipped checkpoint. If no checkpoint is usable, it sets the skipped ones
// aside at once. Otherwise they stay until this attempt commits, so that a later attempt can try them again.
ResumePoint find_resume_point(const store::AttemptRef& attempt, std::optional<int64_t> ignored_step,
                              store::CoordinatorLog& log, const Hasher& hash);

// Renames the checkpoint so that commits and pruning ignore it. Records and returns the new path.
fs::path set_aside(const Skipped& skipped, store::CoordinatorLog& log);

}  // namespace run::checkpoint
