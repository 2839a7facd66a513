#pragma once

#include "base/machine.hpp"
#include "checkpoint/auto_interval.hpp"
#include "coordinator/membership.hpp"
#include "metrics/sample_merger.hpp"
#include "store/events.hpp"

// What the coordinator's state machine is told, and what it asks its driver to do.
namespace run::coordinator {

// Events

struct FromWorker {
  ConnectionId id = 0;
  protocol::Message message;  // a worker's first message is Arrive
};
struct WorkerClosed {
  ConnectionId id = 0;
  std::string reason;
};
struct WrongKey {};  // a worker was turned away, since it had another key
struct FromSupervisor {
  protocol::Message message;
};
struct SupervisorClosed {
  std::string reason;
  bool timed_out = false;
};
// A line of metrics that was found in the program's log or event files.
struct Logged {
  Json line;
  std::optional<bool> loss_is_finite;
};
// The program's progress, as read from its log or event files.
struct Followed {
  metrics::Progress progress;
  std::optional<Duration> quiet;
};
// These answer the effects below.
struct Prepared {
  protocol::Prepare attempt;
  bool has_failed_gpu_check = false;                      // in the previous attempt
  std::optional<checkpoint::AutoInterval> auto_interval;  // if checkpoint.every is "auto"
  std::vector<Fault> earlier_faults;  // the failures since the user last submitted or resumed the run
  bool stops_early = false;           // the run is a point of a sweep with early_stop
};
struct LatestFound {
  protocol::Latest latest;
};
struct CommitDone {
  checkpoint::SaveId id;
  protocol::Latest latest;  // empty if the save was refused
  checkpoint::SaveTime time;
};
// A Commit or a FindLatest needs these files read. It goes on once it has got GiveHashes.
struct HashesNeeded {
  protocol::HashFiles request;
};
// Answers CompareWithSiblings, but only if the point is not to go on.
struct Pruned {
  Fault reason;
};
struct SaveHasGrown {};
struct DiskWorkHasMoved {};
struct Failed {
  Fault fault;  // of the run folder or a checkpoint
};
struct AttemptClosed {};

// Effects

struct Send {
  ConnectionId id = 0;
  protocol::Message message;
};
struct Broadcast {
  protocol::Message message;
};
struct Disconnect {
  ConnectionId id = 0;
};
struct StopListening {};
struct ToSupervisor {
  protocol::Message message;
};

// These go to the run folder, between an OpenAttempt and its CloseAttempt.
struct OpenAttempt {
  int number = 0;
};
struct Record {
  store::Event event;
};
struct RecordUsage {
  store::Usage usage;
};
// Lets the user's later runs use a node again that an earlier attempt had blamed.
struct ForgetNode {
  std::string host;
};
struct WriteMetrics {
  Json line;
  std::optional<bool> loss_is_finite;
};
// Gives a line of metrics to the sweep's early stopping.
struct CompareWithSiblings {
  Json line;
  std::optional<int64_t> last_step;  // as announced by the program
};
struct PrepareAttempt {};  // answered by Prepared or Failed
struct FindLatest {};      // answered by LatestFound or Failed
struct Commit {            // answered by CommitDone or Failed
  checkpoint::Save save;
};
struct GiveHashes {
  protocol::FileHashes result;
};
struct MeasureSaves {};     // answered by SaveHasGrown, but only if a save has grown
struct MeasureDiskWork {};  // answered by DiskWorkHasMoved, unless the work on checkpoints is blocked
// Reports that the attempt has failed, so that later saves of the program may not come from training.
struct NoteFailure {
  Fault fault;
};
struct CloseAttempt {  // answered by AttemptClosed, once all earlier writes are on the disk
  bool was_aborted = false;
  bool was_cut_short = false;
};

}  // namespace run::coordinator
