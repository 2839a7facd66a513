#pragma once

#include <map>
#include <optional>
#include <vector>

#include "store/history.hpp"

// Divides a run's time into waiting, overhead, kept training and lost training.
namespace run::view {

enum class Use : uint8_t {
  kQueued,
  kOverhead,  // allocated, but setting up, starting or restarting
  kKept,      // training whose result the run still has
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

// What the timeline needs to know beyond the run's history.
struct TimelineFacts {
  store::State state = store::State::kCompleted;
  double now = 0;
  std::map<int, double> first_metric_times;  // by attempt
  std::optional<double> newest_file_time;    // the newest match of recovery.checkpoint_glob
  bool has_unseen_checkpoints = false;       // the program resumes from checkpoints that run cannot see
  std::optional<double> job_end;             // Slurm's end time for a job whose end is not in the events
  int64_t gpus = 0;                          // used for attempts that did not record their GPUs
};

Timeline timeline_of(const store::History& history, const TimelineFacts& facts);

}  // namespace run::view
