#include "checkpoint/progress.hpp"

#include <algorithm>

#include "diagnose/faults.hpp"

namespace run::checkpoint {
namespace {

using store::Attempt;
using store::CheckpointProgress;

// An attempt may end on the step that it resumed from, with the same error as before. Then the program has
// either trained one more epoch, or counts from 1 after each resume and never gets further. This counts as
// progress only this many times in a row.
constexpr int kTrustedRepeats = 10;

bool failed_as_before(std::span<const Attempt> attempts) {
  if (attempts.size() < 2) return false;
  const auto& now = attempts.back().fault;
  const auto& before = attempts[attempts.size() - 2].fault;
  return now && before && !attempts.back().stop && diagnose::are_of_one_kind(*now, *before);
}

bool committed_new_training(std::span<const Attempt> attempts) {
  const Attempt& last = attempts.back();
  if (!last.advanced || last.saved_step != last.resumed_step) return last.advanced;
  // Unless the step numbers started again, the attempt has only saved the step that it resumed from once
  // more.
  if (!last.first_step || last.first_step >= last.saved_step) return false;
  int repeats = 0;
  for (auto earlier = attempts; failed_as_before(earlier) && earlier.back().saved_step == last.saved_step;
       earlier = earlier.first(earlier.size() - 1))
    ++repeats;
  return repeats <= kTrustedRepeats;
}

bool was_there_before(const Attempt& attempt, const CheckpointProgress& file) {
  const CheckpointProgress& known = attempt.progress;
  if (attempt.files &&
      std::ranges::count(*attempt.files, store::CheckpointFile{file.file, file.file_time.value_or(0)}) > 0)
    return true;
  return known.file == file.file && (known.file_time == file.file_time ||
                                     (!file.file_hash.empty() && known.file_hash == file.file_hash));
}

bool wrote_new_file(std::span<const Attempt> attempts, const CheckpointProgress& after) {
  if (!after.file_time ||
      std::ranges::any_of(attempts, [&](const Attempt& one) { return was_there_before(one, after); }))
    return false;
  // After a fall-back, or if its only save was at its start or its failure, the program may have saved the
  // same state with different bytes. If it then fails in the same way again, that is not progress.
  const Attempt& last = attempts.back();
  const bool only_rewrote = last.rewrote_once && last.resumed_file && last.resumed_file->path == after.file;
  return !((last.fell_back || only_rewrote) && failed_as_before(attempts));
}

}  // namespace

bool made_progress(std::span<const Attempt> attempts, const CheckpointProgress& after) {
  const bool has_higher_step = std::ranges::all_of(attempts, [&](const Attempt& one) {
    return after.step > std::max(one.progress.step, one.resumed_step);
  });
  return has_higher_step || committed_new_training(attempts) || wrote_new_file(attempts, after);
}

}  // namespace run::checkpoint
