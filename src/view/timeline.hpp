#pragma once

#include <map>
#include <optional>
#include <vector>

#include "store/history.hpp"

// What a run's time went into.
namespace run::view {

enum class Use : uint8_t {
  kQueued,
  kOverhead,  // allocated, but setting up, starting or restarting
  kKept,      // training that the run still has the result of
  kLost,
};

std::string name_of(Use use);

struct Span {
  Use use;
  double start;
  double end;
  std::optional<int> attempt;
};

struct Timeline {
  std::vector<Span> spans;
  double gpu_seconds = 0;

  double seconds(Use use) const;
  double allocated() const { return seconds(Use::kOverhead) + seconds(Use::kKept) + seconds(Use::kLost); }
};

// What the history cannot tell.
struct TimelineFacts {
  store::State state = store::State::kCompleted;
  double now = 0;
  std::map<int, double> first_metric_times;  // by attempt
  std::optional<double> newest_file_time;    // of those that recovery.checkpoint_glob matches
  bool on_trust = false;                     // it resumes from checkpoints that run cannot see
  std::optional<double> job_end;             // by Slurm, of a job that has ended with no word from the run
  int64_t gpus = 0;                          // for attempts that did not record theirs
};

Timeline timeline_of(const store::History& history, const TimelineFacts& facts);

}  // namespace run::view
