#pragma once

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "base/fault.hpp"
#include "base/text.hpp"
#include "protocol/viewer_messages.hpp"

// The messages between the coordinator and its workers, and between the coordinator and the supervisor.
namespace run::protocol {

// Starting: every worker sends Arrive, and all get Prepare. Each sends Ready once its node is set up, and all
// get Start.

struct Arrive {
  int worker = 0;
  int node = 0;
  std::string host;
  std::string master_addr;  // only from the worker of rank 0
  int master_port = 0;
  std::string settings;  // a digest of the worker's config
};

struct Prepare {
  std::string run_dir;
  int attempt = 0;
  std::string master_addr;
  int master_port = 0;
  std::string checkpoint;  // the file of recovery.checkpoint_glob to resume from, or empty

  // What the coordinator has read in the run folder, so that no other worker needs to.
  std::string work_dir;
  std::string snapshot_of;  // or empty
  std::string python_path;  // within the snapshot
  std::string program;      // the first word of run.command, if the folder has a copy
  std::string program_copy;
  std::string run_id;
};

struct Ready {
  std::string gpu_error;  // why CUDA does not start on one of the worker's GPUs
  bool is_warm = false;   // a Python process is waiting for one of its ranks
  std::string why_cold;   // why a restart is not a warm start, or only in part
};
struct Start {};

// Running: each worker sends a Heartbeat at intervals from its arrival on, and the coordinator sends the sum
// of them to the supervisor. Each gets a HeartbeatReply. A worker that gets none sends LeaseExpired, and
// leaves.

struct Heartbeat {
  bool client = false;  // a rank uses the client
  std::optional<int64_t> first_step;
  std::optional<int64_t> step;
  std::optional<int64_t> quiet_ms;  // of the slowest rank that reports steps, if any does
  bool busy = false;
  bool saving = false;                 // a rank is writing
  std::optional<int64_t> saving_step;  // known only through the client
  int64_t output = 0;                  // bytes, if recovery.silence_timeout needs them
  std::optional<int> finished;         // a rank that has exited
  bool step_process_died = false;      // a rank still runs, but its child that called step has died
  bool missed_reply = false;           // the worker got no reply to its last heartbeat
  std::string stalled_on;              // the folder whose file system has not yet answered a CheckStorage
  std::optional<int64_t> step_age_ms;  // the time since its latest step call
  int frozen = 0;                      // how many of its ranks have stayed stopped by a signal

  std::vector<RankSample> samples;
  std::vector<Breakpoint> breakpoints;
  std::optional<GpuTrouble> gpu_trouble;
  int64_t sent_us = 0;  // by the worker's clock
};

// The two times tell the worker how far its clock is from the coordinator's.
struct HeartbeatReply {
  int64_t sent_us = 0;     // of the heartbeat
  int64_t replied_us = 0;  // by the coordinator's clock
};

struct LeaseExpired {};

struct Metrics {
  std::string line;
  std::optional<bool> loss_is_finite;  // if the line has the training loss
  bool is_written = false;             // by run::train itself, which sends it only for early stopping
};

// The step at which the program says that training will end.
struct LastStep {
  int64_t step = 0;
};

// Agreeing on a step: all get Fence, and hold their ranks at their next step. Each answers Passed, and all
// get the Decision.

struct Fence {
  bool stop = false;  // the decision will be to stop
};

struct Passed {
  int64_t calls = 0;        // the most step calls that one of its ranks has made
  std::optional<int> idle;  // one of its ranks that has never called step
  bool saving = false;      // recovery.stop_signal would kill one of its ranks in the middle of a save
};

struct Decision {
  int64_t call = 0;
  bool checkpoint = false;
  bool stop = false;
  bool signal = false;  // send recovery.stop_signal
};

// Checkpoints: a worker sends AskLatest and gets Latest. It sends Saved for each rank that has written its
// part, and once all have, all get Committed.

struct AskLatest {};

struct Latest {
  std::optional<int64_t> step;
  std::string path;
};

struct Saved {
  int64_t step = 0;
  int rank = 0;
  int world = 1;
  int repeat = 0;  // which save of this step it is
  int64_t steps_made = 0;
  // These five are what the rank said; see protocol/client.hpp.
  bool deferred = false;
  bool may_be_writing = false;
  std::string open_file;
  bool loss_was_finite = false;
  std::optional<int64_t> pause_ms;  // how long the save held up training, unless that waits for the commit
  int64_t writing_ms = 0;
  Strings large_files;  // the rank was seen writing these, so they are probably still in its node's memory
};

struct Committed {
  int64_t step = 0;
  int repeat = 0;
};

// The coordinator tells the supervisor how long each save took, from its start to its commit.
struct SaveTook {
  int64_t ms = 0;
};

// Reading a checkpoint's files, for its commit or before a resume: some workers get HashFiles, and answer
// each with FileHashes. Until then they send StillHashing, as long as their reads make progress.

struct FileToHash {
  std::string name;
  uint64_t size = 0;                // as listed, which only serves to share the work out
  std::vector<uint64_t> part_ends;  // if several ranks wrote the file, where each one's byte range ends
};

struct HashFiles {
  std::string dir;
  bool sync = false;  // also flush the files to the disk
  std::vector<FileToHash> files;
  int64_t batch = 0;
};

struct FileHash {
  uint64_t size = 0;
  std::string hash;
  Strings parts;
};

struct FileHashes {
  std::vector<FileHash> files;  // in the order of the request
  std::string error;
  int64_t batch = 0;
  std::string hint;  // for the error
};

struct StillHashing {};

// A long wait: all get CheckStorage, and their heartbeats show whether a file system is stalled. If so, the
// supervisor gets Stalled, and gets it again with no folder when that is over.

struct CheckStorage {};

struct Stalled {
  std::string dir;
};

// Slow ranks: at intervals all get AskArrivals, and those whose ranks exchange gradients answer with
// Arrivals.

struct AskArrivals {};

struct Arrivals {
  std::vector<RankArrivals> ranks;
};

// The coordinator proposes to end ranks that still train, since their node is slow or has a faulty GPU. The
// supervisor sends this back if the run can go on without that node, and if a move from a slow one pays.
struct MoveFrom {
  std::string host;
  double share = 0;                     // of each training step that is lost to it
  std::optional<int64_t> remaining_ms;  // of the training
  int64_t restart_ms = 0;               // until the next attempt would be where this one is
  bool is_faulty = false;
};

// A hang: all get DumpStacks, and answer with a Report.

struct DumpStacks {};

struct RankReport {
  int rank = 0;
  std::string host;
  int64_t calls = 0;
  std::optional<int64_t> step;
  bool frozen = false;     // stopped by a signal
  bool waits = false;      // its stack suggests that it waits for other ranks
  std::string stack;       // the innermost frames
  bool in_commit = false;  // it has finished its part of a checkpoint
  std::string exception;   // the exception at the end of its log
  std::vector<CollectivePosition> collectives;
};

struct Report {
  std::vector<RankReport> ranks;
};

// Ending: a Stop asks for a checkpoint first. After a Fault all get Abort. Each worker sends Done once its
// ranks are gone, and then waits for the next Prepare or for Finish.

struct Stop {
  int signal = 0;  // the signal that a worker received
};

struct Abort {
  bool now = false;  // kill the ranks without asking
};

struct Done {
  bool stopped = false;  // a rank was told to stop before it had finished
};

// The coordinator's last message about an attempt. The supervisor answers with Begin or with Finish.
struct Ended {
  int status = 0;
  bool can_restart = false;  // all workers are there, and wait for another attempt
};

struct Begin {
  int attempt = 0;
};

// Ends the job step.
struct Finish {
  int status = 0;           // for the worker to exit with
  bool keep_local = false;  // another attempt may use the node's folder
};

using Message =
    std::variant<Arrive, Prepare, Ready, Start, Heartbeat, HeartbeatReply, Metrics, Fence, Passed, Decision,
                 AskLatest, Latest, Saved, Committed, DumpStacks, Report, Stop, Fault, Abort, Done, Finish,
                 LastStep, LeaseExpired, Ended, Begin, CheckStorage, Stalled, SaveTook, HashFiles, FileHashes,
                 StillHashing, AskArrivals, Arrivals, MoveFrom, Relayed, Refused, AskTop, Top, AskStacks,
                 Stacks, OpenShell, TerminalSize, Bytes, BytesTaken, ShellExited, OpenDebugger,
                 DebuggerOutput, DebuggerInput, ResumeRanks, RankResumed, ViewerLeft>;

std::string encode(const Message& message);

// Throws an Error if the bytes do not begin with a whole message.
Message decode(std::string_view bytes);

}  // namespace run::protocol
