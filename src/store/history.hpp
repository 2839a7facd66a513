#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fault.hpp"
#include "store/run_folder.hpp"

// The history of a run, as it is rebuilt from the files in events/.
namespace run::store {

constexpr int kEventFormat = 1;

struct Process {
  std::string host;
  int pid = 0;
  std::string stamp;

  static Process self();
  bool runs_here() const;  // whether the process is alive on this machine
};

enum class Outcome : uint8_t { kCompleted, kFailed, kInterrupted };
enum class State : uint8_t { kPending, kRunning, kCompleted, kFailed, kStopped, kCancelled, kPruned };
enum class Action : uint8_t { kEnd, kRestart, kRequeue };

inline constexpr std::array kOutcomeNames{"completed", "failed", "interrupted"};
inline constexpr std::array kStateNames{"pending", "running",   "completed", "failed",
                                        "stopped", "cancelled", "pruned"};
inline constexpr std::array kActionNames{"end", "restart", "requeue"};

std::string name_of(Outcome outcome);
std::string name_of(State state);
std::string name_of(Action action);
Strings state_names();

// A pruned point has not failed, so whatever waits for it goes on.
inline bool is_success(State state) { return state == State::kCompleted || state == State::kPruned; }

// One submit, resume, or follow-up job.
struct Launch {
  int number = 0;
  double time = 0;
  bool local = false;  // in the foreground, and not by sbatch
  Process process;
  bool answered = false;  // sbatch has returned
  bool refused = false;
  std::optional<std::string> job_id;
  std::string cluster;
  bool follows = false;  // it is a follow-up job, submitted instead of a requeue
  std::string refusal;
  Strings after;             // the folders of the runs that must complete first
  bool in_line = false;      // it runs in the foreground, after other points of its sweep
  std::string array_script;  // set if the launch is a task of a job array
  int64_t array_task = 0;
  std::string array_id;     // the run id on the array's job, which is that of its first point
  bool shares_job = false;  // other points of its sweep run in the same job
  Strings avoided;          // the nodes that its job was kept off, since earlier runs had found them bad
};

// The newest checkpoint of a run at some moment. Two of these show whether an attempt made progress.
struct CheckpointProgress {
  std::optional<int64_t> step;  // of the newest checkpoint in checkpoints/

  // The newest match of recovery.checkpoint_glob.
  std::optional<double> file_time;
  std::string file;
  std::string file_hash;  // empty if the file is too large to hash quickly
};

// A file or folder that recovery.checkpoint_glob matches.
struct CheckpointFile {
  std::string path;  // relative to the run folder
  double time = 0;   // when it was last written

  auto operator<=>(const CheckpointFile&) const = default;
};

// A checkpoint or a save that is not used for a resume. The paths are relative to the run folder.
struct PassedOver {
  std::string path;
  std::string reason;
  std::string kept_as;  // if it was moved or copied
};

struct SaveSeconds {
  double total = 0;       // from the start of one save to the end of its commit
  double pause = 0;       // the part of it in which there was no training
  double all_pauses = 0;  // of the attempt's saves so far
};

// The decision about what happens after an attempt.
struct Verdict {
  Action action = Action::kEnd;
  State state = State::kFailed;  // the state of the run from then on
  std::string reason;
};

// One start of the ranks.
struct Attempt {
  int number = 0;
  int launch = 0;
  double time = 0;
  Process process;
  std::optional<std::string> job_id;
  std::string cluster;
  bool batch = false;           // the run has its own batch job, and is not in a user's allocation
  bool supervised = false;      // it has a supervisor, which records a verdict after its end
  int life = 0;                 // how often Slurm had requeued the job
  std::string node;             // Slurm's name for the supervisor's host
  CheckpointProgress progress;  // at the start of the attempt
  double since = 0;             // when its supervisor's script began; 0 if that is not known
  std::optional<int64_t> gpus;  // the number that was requested for its allocation
  int side_by_side = 1;         // how many points share those

  std::optional<int64_t> job_start;  // by the controller's clock
  std::optional<uint32_t> step;      // the id of the job step
  std::optional<int> fewer_nodes;    // its number of nodes, if that is below resources.nodes
  std::string coordinator;           // its host in that job step
  bool began = false;                // the ranks were started
  bool uses_client = false;
  bool asked_for_checkpoint = false;
  std::optional<int64_t> resumed_step;
  int64_t resumed_sequence = 0;                      // that checkpoint's place in the order of commits
  std::optional<std::vector<CheckpointFile>> files;  // all matches of the pattern at its start, newest first
  std::optional<CheckpointFile> resumed_file;
  bool fell_back = false;  // it resumed from a file that was not the newest
  std::vector<PassedOver> passed_over;
  bool started_over = false;             // it started from scratch, although the run had a checkpoint
  bool advanced = false;                 // its latest checkpoint holds training that no earlier one had
  bool rewrote_once = false;             // it rewrote `resumed_file` only once, early on, and then failed
  std::optional<int64_t> diverged_step;  // the loss has not been finite since this step
  int rungs_passed = 0;                  // the comparisons of early stopping that the run had passed by then
  std::optional<int64_t> first_step;
  std::optional<int64_t> last_step;
  std::optional<int64_t> planned_last_step;  // the last step, as announced by the program
  std::optional<int64_t> saved_step;
  std::vector<std::pair<int64_t, double>> saves;  // step and time; see Depth
  std::optional<double> began_time;
  std::optional<double> first_step_time;
  std::optional<double> last_step_time;
  std::optional<SaveSeconds> save_seconds;  // of its latest save
  bool was_warm = false;                    // a rank began in a Python process that had been kept waiting
  std::string why_cold;
  std::vector<Fault> slow_ranks;           // as of its latest look; these have not ended it
  std::map<int, std::string> breakpoints;  // where ranks wait for `run debug`
  std::optional<Fault> gpu_warning;        // a faulty GPU that it went on with

  std::optional<Fault> fault;  // the first fault
  std::optional<Fault> stop;   // why it was told to end
  std::optional<Fault> stall;  // its latest wait for a file system, which need not have ended it
  bool is_stalled = false;     // that wait is not over
  bool failed_gpu_check = false;
  bool overdue = false;  // it did not stop in time, and was killed
  // It was restarted in place and failed before its first training step. A new job step may fix that.
  bool needs_new_job_step = false;
  bool was_taken_over = false;  // another process took over from its lost supervisor
  Strings lost;                 // the hosts that were lost
  std::optional<Outcome> outcome;
  std::string detail;
  std::optional<Verdict> verdict;
  double last_time = 0;

  // The state that the run ended in, if this attempt ended it.
  std::optional<State> final_state() const;
  // The fault or the stop, whichever came first; null if there was neither.
  const Fault* first_cause() const;
  // The fault, if it ended the attempt and counts as a failure of the run; otherwise null.
  const Fault* failure() const;
  // Whether the user ended it, or the rule for early stopping that the user has set.
  bool ended_by_user() const;
  // Whether it stopped in time when told to, such as for a preemption or the time limit. That is not a fault.
  bool was_stopped_in_order() const {
    return stop && first_cause() == &*stop && stop->cause != cause::kNodeLost && !overdue;
  }
  bool shares_allocation(const Attempt& other) const { return job_id == other.job_id && life == other.life; }
  // The training step that it started from.
  std::optional<int64_t> start_step() const;
};

// A `run stop` or `run cancel`.
struct Request {
  bool cancel = false;
  int launch = 0;
  std::optional<std::string> job_id;
  double time = 0;
};

struct History {
  std::vector<Launch> launches;
  std::vector<Attempt> attempts;
  std::vector<Request> requests;

  // Attempts under the user's own launcher count as launch 0, which has no file.
  int next_launch() const {
    return launches.empty() ? static_cast<int>(!attempts.empty()) : launches.back().number + 1;
  }
  int next_attempt() const { return attempts.empty() ? 0 : attempts.back().number + 1; }
  // The newest launch that Slurm did not refuse, and the newest attempt since; null if there is none.
  const Launch* current_launch() const;
  const Attempt* current_attempt() const;
  int launch_number() const { return current_launch() != nullptr ? current_launch()->number : 0; }
  bool shares_job() const { return current_launch() != nullptr && current_launch()->shares_job; }

  // The newest submit or resume, which any follow-up jobs continue; null if there is none.
  const Launch* users_launch() const;

  // When the user last submitted or resumed the run; 0 if never.
  double launch_time() const;

  // The newest attempt that ended early, or null. One that the user stopped, or that failed only on the way
  // back from an earlier fault, is returned only if there is no other.
  const Attempt* last_troubled() const;

  // The attempts since the user last submitted or resumed the run. The restart limits count only these.
  std::span<const Attempt> attempts_since_resume() const;
  std::vector<Fault> failures_since_resume() const;

  // Whether recovery.checkpoint_glob has ever matched a complete checkpoint.
  bool has_had_checkpoint_file() const;

  // The steps that were trained, and then had to be trained again.
  int64_t lost_steps() const;
  double seconds_used() const;
  std::optional<SaveSeconds> latest_save_seconds() const;
};

// A day of training writes about a thousand progress and checkpoint events, so most readers skip all but the
// first and the last of them.
enum class Depth : uint8_t {
  kLatest,  // only the end of the newest attempt, which is enough for the run's status
  kUsual,
  kEverySave,
};

History read_history(const RunFolder& folder, Depth depth = Depth::kUsual);

// Serves a process that reads the history after each attempt. It reads only the newest attempts again, so
// that many restarts do not take quadratic time.
class HistoryCache {
 public:
  const History& read(const RunFolder& folder);

 private:
  History history_;
};

// Calls `use` with the name and the fields of each event in a file, if the file exists.
void for_each_event(const fs::path& file, const std::function<void(const std::string&, const Json&)>& use,
                    Depth depth = Depth::kUsual);

// Updates the attempt with one line of its event files.
void apply_event(Attempt& attempt, const std::string& name, const Json& line);

std::vector<Request> read_requests(const RunFolder& folder);

// The request that applies to this launch and job. A cancel has priority over a stop.
std::optional<Request> request_for(const std::vector<Request>& requests, int launch,
                                   const std::optional<std::string>& job_id);

// Whether a later attempt has begun, after which this one must write nothing more.
bool is_superseded(const RunFolder& folder, int attempt);

fs::path event_file(const RunFolder& folder, std::string_view kind, int number);

}  // namespace run::store
