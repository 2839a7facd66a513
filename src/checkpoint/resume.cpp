#include "checkpoint/resume.hpp"

#include <algorithm>

#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "checkpoint/roll_back.hpp"
#include "checkpoint/verify.hpp"
#include "diagnose/faults.hpp"

namespace run::checkpoint {
namespace {

// Whether another attempt had the same exception during training. Then the cause is probably a bug in the
// step after the checkpoint, which looks like a failed load because the attempt completes no step.
bool also_happened_in_training(const store::Attempt& failed, std::span<const store::Attempt> attempts) {
  return std::ranges::any_of(attempts, [&](const store::Attempt& other) {
    return other.last_step && other.fault && failed.fault &&
           diagnose::have_same_exception(*other.fault, *failed.fault);
  });
}

// Returns null if no attempt has failed to load the checkpoint, or if any attempt has loaded it successfully.
const store::Attempt* attempt_that_failed_on(const Checkpoint& checkpoint,
                                             std::span<const store::Attempt> attempts) {
  const store::Attempt* failed = nullptr;
  for (const store::Attempt& attempt : attempts) {
    if (attempt.resumed_step != checkpoint.step || attempt.resumed_sequence != checkpoint.sequence())
      continue;
    if (attempt.last_step || attempt.saved_step) return nullptr;
    if (may_have_failed_to_load(attempt) && !also_happened_in_training(attempt, attempts)) failed = &attempt;
  }
  return failed;
}

ResumePoint choose_among(const std::vector<Checkpoint>& newest_first,
                         std::span<const store::Attempt> attempts, const Hasher& hash) {
  ResumePoint point;
  for (const Checkpoint& one : newest_first) {
    if (const store::Attempt* failed = attempt_that_failed_on(one, attempts)) {
      point.skipped.push_back({one, describe_failed_load(*failed)});
    } else if (const auto damage = find_damage(one.dir, hash)) {
      point.skipped.push_back({one, *damage, /*damaged=*/true});
    } else {
      point.checkpoint = one;
      return point;
    }
  }
  // An empty checkpoint holds nothing that a fresh start could lose.
  const bool worth_another_try = std::ranges::any_of(point.skipped, [](const Skipped& one) {
    return !one.damaged && one.checkpoint.manifest && !one.checkpoint.manifest->files.empty();
  });
  return worth_another_try ? choose_among(newest_first, {}, hash) : point;
}

// A crash between the two renames of a commit leaves the newest checkpoint named step-N.earlier-M.
void restore_name(Checkpoint& checkpoint) {
  const fs::path plain = checkpoint.dir.parent_path() / name_of_step(checkpoint.step);
  if (!examine(plain)) rename_path(std::exchange(checkpoint.dir, plain), plain);
}

}  // namespace

bool may_have_failed_to_load(const store::Attempt& attempt) {
  return attempt.fault && !attempt.stop && !attempt.last_step && !attempt.saved_step &&
         !attempt.needs_new_job_step && diagnose::is_program_error(*attempt.fault) &&
         !diagnose::is_known_failure(*attempt.fault);
}

std::string describe_failed_load(const store::Attempt& attempt) {
  return fmt::format("attempt {} may have failed to load it: {}", attempt.number,
                     attempt.fault.value_or(Fault{}).detail);
}

ResumePoint find_resume_point(const store::AttemptRef& attempt, std::optional<int64_t> ignored_step,
                              store::CoordinatorLog& log, const Hasher& hash) {
  store::check_may_write(attempt);
  const fs::path dir = attempt.folder.checkpoints();
  refresh_down_to(dir, attempt.folder.dir);
  finish_roll_back(attempt.folder);
  const store::History history = store::read_history(attempt);
  std::vector<Checkpoint> all = list_checkpoints(dir);
  std::erase_if(all, [&](const Checkpoint& one) { return one.step == ignored_step; });
  ResumePoint point = choose_among(all, history.attempts_since_resume(), hash);
  for (const Skipped& one : point.skipped) {
    warn("skipping the {}checkpoint {}: {}", one.damaged ? "damaged " : "", one.checkpoint.dir.string(),
         one.reason);
    log.passed_over({one.checkpoint.path_in_run(), one.reason});
  }
  if (point.checkpoint) {
    restore_name(*point.checkpoint);
    log.resumed(point.checkpoint->step, point.checkpoint->sequence());
    return point;
  }
  const bool had_one = !point.skipped.empty() || std::ranges::any_of(history.attempts, [](const auto& one) {
    return one.saved_step || one.resumed_step;
  });
  for (const Skipped& one : point.skipped) set_aside(one, log);
  if (!point.skipped.empty()) update_links(dir, {});
  if (had_one) {
    warn("no valid checkpoint is left, so the program starts from the beginning");
    log.started_over();
  }
  log.resumed(std::nullopt, 0);
  return {};
}

fs::path set_aside(const Skipped& skipped, store::CoordinatorLog& log) {
  const Checkpoint& checkpoint = skipped.checkpoint;
  if (!examine(checkpoint.dir)) return {};
  const Checkpoint moved{
      rename_aside(checkpoint.dir, checkpoint.step, skipped.damaged ? "damaged" : "passed-over")};
  log.passed_over({checkpoint.path_in_run(), skipped.reason, moved.path_in_run()});
  // The files that a late writer left in the staging folder are the rest of this checkpoint.
  if (!checkpoint.manifest || checkpoint.manifest->staging.empty()) return moved.dir;
  const fs::path staging = checkpoint.dir.parent_path() / checkpoint.manifest->staging;
  if (first_file_in(staging)) rename_path(staging, moved.dir / "written-late");
  return moved.dir;
}

}  // namespace run::checkpoint
