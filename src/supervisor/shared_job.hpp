#pragma once

#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"
#include "supervisor/stop_reason.hpp"

// A batch job that several points of a sweep share: side by side with sweep.pack, and one after another if
// the user may not queue a job for each. Every point has its own supervisor, which restarts and stops it, but
// leaves the job alone. The job's script starts those, and requeues the job for the points that are left.
namespace run::supervisor {

// What the job's script can do with its points. The simulator has its own.
class PointsAccess {
 public:
  PointsAccess() = default;
  PointsAccess(const PointsAccess&) = delete;
  PointsAccess& operator=(const PointsAccess&) = delete;
  virtual ~PointsAccess() = default;

  // Returns nothing if the point has been removed, or resumed in another job.
  virtual std::optional<store::History> history_of(size_t point) = 0;
  // Returns false if the point's script cannot be started.
  virtual bool start(size_t point, size_t slot) = 0;
  virtual void signal(size_t point, int signal) = 0;
};

// Whether the point has neither ended nor been asked to.
bool is_unfinished(const store::History& history);

class SharedJob {
 public:
  SharedJob(JobAccess& job, PointsAccess& points, size_t count, size_t side_by_side, Rules rules)
      : job_(job), points_(points), states_(count), slots_(side_by_side), rules_(std::move(rules)) {}

  void on_signal(int signal);
  void on_exit(size_t point);

  // Starts the points that may start, and requeues the job if it is time to. Call this at first, and after
  // each signal and exit. It returns the status to exit with once nothing runs any more. If it throws an
  // Error, as when the controller does not answer, call it again later.
  std::optional<int> advance();

 private:
  enum class PointState : uint8_t { kWaiting, kRunning, kExited, kDone, kNeedsNextAllocation };

  bool has_point_in(PointState state) const { return std::ranges::find(states_, state) != states_.end(); }
  void pass_on_requests();
  void note_exits();
  const slurm::JobState& look_at_job();
  bool may_start_more();
  void start_points();
  void leave_allocation();
  int exit_status();

  JobAccess& job_;
  PointsAccess& points_;
  std::vector<PointState> states_;
  std::vector<std::optional<size_t>> slots_;  // the point that runs in each
  Rules rules_;
  StopEvidence evidence_{.life = job_.allocation.life};
  Decision requeue_{{store::Action::kRequeue, store::State::kPending, "it has points that have not ended"}};
  bool has_requests_ = false;
  bool is_first_round_ = true;
  bool can_points_resume_ = false;
  bool has_had_attempt_ = false;  // in this allocation
  bool has_tried_to_leave_ = false;
  bool must_stay_ = false;  // Slurm would neither requeue the job nor take another
};

}  // namespace run::supervisor
