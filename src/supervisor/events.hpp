#pragma once

#include "base/machine.hpp"
#include "base/process.hpp"
#include "protocol/messages.hpp"
#include "supervisor/query.hpp"

// What the supervisor's state machine is told, and what it asks its driver to do.
namespace run::supervisor {

// Events. An Answer to a Query is one too.

// The machine's first event, and the answer to ClaimAttempt.
struct AttemptClaimed {
  std::optional<int> number;  // nothing if another process was first
  double wall_time = 0;
  double seconds_used = 0;  // by the earlier attempts
  bool is_resumable = false;
  Duration latest_save{};  // how long that took
};
struct FromCoordinator {
  protocol::Message message;
};
struct CoordinatorClosed {
  std::string reason;
  bool timed_out = false;
};
// srun, or the local worker, has ended.
struct JobStepExited {
  Exit exit;
  std::optional<Fault> failure_to_start;
};
// Answers AskGraceTime, unless the job cannot be preempted or Slurm does not say.
struct GraceTimeFound {
  Duration time{};
};
// Answers Requeue and EndRun.
struct LeaveFinished {
  std::string error;  // if it did not work
};

// Effects. All but the first six may block, so they run in order on a background thread.

struct StartJobStep {
  int attempt = 0;
  Strings nodes;          // empty if any nodes may be used
  bool overlaps = false;  // with a job step that Slurm still counts, since one of its nodes is lost
};
struct SignalJobStep {
  int signal = 0;  // for srun, or the local worker
};
struct ToCoordinator {
  protocol::Message message;
};

// Makes the query under way stop waiting for the controller. It is still answered.
struct AbandonQuery {};
// Sets the job's comment, which squeue can show when the run folder cannot be read.
struct SetComment {
  std::string text;
};

// Asks how long the job would have between the notice of a preemption and its end.
struct AskGraceTime {};

struct ClaimAttempt {
  store::History history;
  store::CheckpointProgress progress;
};
struct Record {
  store::Event event;
};
struct RememberNodes {
  std::vector<Fault> evidence;
};
// Asks Slurm to send SIGTERM to the tasks of this job step.
struct SignalWorkers {
  uint32_t job_step = 0;
};
// Kills what an ended job step has left behind on this node.
struct KillLeftovers {};
// Removes the folders that failed attempts have kept on these nodes.
struct TidyNodes {
  int attempt = 0;
  Strings nodes;
};
// Submits the evaluations of the checkpoints that the coordinator has kept for one.
struct SubmitEvaluations {};
// Comes before a run is recorded as completed, so that whoever waits for it finds its last evaluation in the
// queue, or its results in the run that it has evaluated.
struct FinishEvaluations {};
struct Requeue {
  slurm::JobState job;
  Decision decision;
};
struct EndRun {
  store::Verdict verdict;
  bool cancels_job = false;  // needed if Slurm has already requeued the job
};

}  // namespace run::supervisor
