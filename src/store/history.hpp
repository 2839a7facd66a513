#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/fault.hpp"
#include "store/run_folder.hpp"

// What a run's events add up to.
namespace run::store {

constexpr int kEventFormat = 1;

struct Process {
  std::string host;
  int pid = 0;
  std::string stamp;

  static Process self();
  bool runs_here() const;  // on this machine, now
};

enum class Outcome : uint8_t { kCompleted, kFailed, kInterrupted };
enum class State : uint8_t { kPending, kRunning, kCompleted, kFailed, kStopped, kCancelled };
enum class Action : uint8_t { kEnd, kRestart, kRequeue };

constexpr std::array kOutcomeNames{"completed", "failed", "interrupted"};
constexpr std::array kStateNames{"pending", "running", "completed", "failed", "stopped", "cancelled"};
constexpr std::array kActionNames{"end", "restart", "requeue"};

std::string name_of(Outcome outcome);
std::string name_of(State state);
std::string name_of(Action action);
Strings state_names();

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
  bool follows = false;  // it stands in for a requeue
  std::string refusal;
  Strings after;             // the folders of the runs that must complete first
  bool in_line = false;      // in the foreground, after other points of its sweep
  std::string array_script;  // if it is a task of an array
  int64_t array_task = 0;
  std::string array_id;  // the run id that the array's job carries: that of its first point
};

// The newest checkpoint of a run at some moment. Two of these show whether an attempt made progress.
struct CheckpointProgress {
  std::optional<int64_t> step;  // of the newest in checkpoints/

  // The newest match of recovery.checkpoint_glob.
  std::optional<double> file_time;
  std::string file;
  std::string file_hash;  // empty if it is too large to read for this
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

// What follows an attempt.
struct Verdict {
  Action action = Action::kEnd;
  State state = State::kFailed;  // of the run, from then on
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
  bool batch = false;           // the job is the run's own, not an allocation that it was started in
  bool supervised = false;      // so a verdict follows its end
  int life = 0;                 // how often Slurm had requeued the job
  std::string node;             // Slurm's name for the supervisor's host
  CheckpointProgress progress;  // at its start
  double since = 0;             // when its supervisor's script began; 0 if that is not known
  std::optional<int64_t> gpus;  // that its allocation was to have

  std::optional<int64_t> job_start;  // by the controller's clock
  std::optional<uint32_t> step;      // Slurm's
  bool began = false;                // the ranks were started
  bool uses_client = false;
  bool asked_for_checkpoint = false;
  std::optional<int64_t> resumed_step;
  int64_t resumed_sequence = 0;                      // that checkpoint's place in the order of commits
  std::optional<std::vector<CheckpointFile>> files;  // all matches of the pattern at its start, newest first
  std::optional<CheckpointFile> resumed_file;
  bool fell_back = false;  // to a file that was not the newest
  std::vector<PassedOver> passed_over;
  bool started_over = false;             // from the beginning, although the run has had a checkpoint
  bool advanced = false;                 // its latest checkpoint holds training that no earlier one had
  bool rewrote_once = false;             // it rewrote `resumed_file` only once, early on, and then failed
  std::optional<int64_t> diverged_step;  // the loss has not been finite since this step
  std::optional<int64_t> first_step;
  std::optional<int64_t> last_step;
  std::optional<int64_t> planned_last_step;  // where the program has said that training will end
  std::optional<int64_t> saved_step;
  std::vector<std::pair<int64_t, double>> saves;  // step and time; see Depth
  std::optional<double> began_time;
  std::optional<double> first_step_time;

  std::optional<Fault> fault;  // the first
  std::optional<Fault> stop;   // why it was told to end
  bool overdue = false;        // it did not stop in time, and was killed
  // It was restarted in place and failed before its first step, which a new job step may mend.
  bool needs_new_job_step = false;
  bool was_taken_over = false;  // from a supervisor that was gone
  Strings lost;                 // hosts
  std::optional<Outcome> outcome;
  std::string detail;
  std::optional<Verdict> verdict;
  double last_time = 0;

  // The state that the run ended in, if this attempt ended it.
  std::optional<State> final_state() const;
  // The fault or the stop, whichever came first; null if there was neither.
  const Fault* first_cause() const;
  // The fault, if the attempt ended of it and it counts against the run.
  const Fault* failure() const;
  bool ended_by_user() const;
  // Such as by a preemption or at the time limit, which is an ordinary event and no fault.
  bool was_stopped_in_order() const {
    return stop && first_cause() == &*stop && stop->cause != cause::kNodeLost && !overdue;
  }
  bool shares_allocation(const Attempt& other) const { return job_id == other.job_id && life == other.life; }
  // The step that it took up from.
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

  // When the run was last started; 0 if never.
  double launch_time() const;

  // The newest attempt that ended early, other than at the user's wish if there is one; else null.
  const Attempt* last_troubled() const;

  // The attempts since someone last started the run. Its budgets count these.
  std::span<const Attempt> attempts_since_resume() const;

  // Whether recovery.checkpoint_glob has ever had a whole match.
  bool has_had_checkpoint_file() const;

  // The steps that were trained, and then had to be trained again.
  int64_t lost_steps() const;
  double seconds_used() const;
};

// A day of training leaves about a thousand events of progress and saves, so most readers skip those between
// the first and the last.
enum class Depth : uint8_t {
  kLatest,  // only the end of the newest attempt: enough for where the run stands
  kUsual,
  kEverySave,
};

History read_history(const RunFolder& folder, Depth depth = Depth::kUsual);

// For a process that reads a history again after each attempt. It reads only the newest attempts anew, so
// that many restarts do not take quadratic time.
class HistoryCache {
 public:
  const History& read(const RunFolder& folder);

 private:
  History history_;
};

// Adds one line of an attempt's files to what is known of it.
void apply_event(Attempt& attempt, const std::string& name, const Json& line);

std::vector<Request> read_requests(const RunFolder& folder);

// The request that holds for this launch and job. A cancel beats a stop.
std::optional<Request> request_for(const std::vector<Request>& requests, int launch,
                                   const std::optional<std::string>& job_id);

// Whether a later attempt has begun, after which this one must write nothing more.
bool is_superseded(const RunFolder& folder, int attempt);

fs::path event_file(const RunFolder& folder, std::string_view kind, int number);

}  // namespace run::store
