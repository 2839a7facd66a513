#pragma once

#include <mutex>

#include "store/history.hpp"
#include "store/json_log.hpp"
#include "store/usage.hpp"

// Writes a run's events. Each file in events/ has one writer, which claims the file's number by creating it.
// Once the file exists, a failed write is only a warning, because a full disk must not stop a process that is
// about to end the ranks.
namespace run::store {

// Writes launch-N.jsonl, for a submit, a resume, or a supervisor that submits a follow-up job.
class LaunchLog {
 public:
  // Returns nothing if another process has taken that number.
  static std::optional<LaunchLog> claim(const RunFolder& folder, int number, bool local, const Strings& argv,
                                        bool follows = false);

  int number() const { return number_; }
  void waiting(const Strings& after);
  void avoiding(const Strings& nodes);
  void in_line();
  void in_array(const fs::path& script, int64_t task, const std::string& array_id, bool shares_job);
  void submitted(const std::string& job_id, const std::string& cluster);
  void refused(const std::string& reason);
  void unclear(const std::string& reason);

 private:
  LaunchLog(fs::path path, int number) : path_(std::move(path)), number_(number) {}
  void add(std::string_view name, const Json& fields);

  fs::path path_;  // the file is not kept open, since a sweep has thousands of them
  int number_;
};

// Where an attempt runs; empty outside Slurm.
struct Allocation {
  std::optional<std::string> job_id;
  std::string cluster;
  bool batch = false;
  int life = 0;
  std::string node;
  double since = 0;
  std::optional<int64_t> gpus;
  int side_by_side = 1;    // how many points share its resources
  bool is_shared = false;  // the batch job has other points too, so this run must neither end nor requeue it
};

// One line of an attempt's files. docs/run-folder.md lists them.
struct Event {
  std::string name;
  Json fields = Json::object();
  bool is_urgent = true;  // an urgent event is synced to the disk at once
};

namespace event {
// Written by the supervisor.
Event time_limit(std::optional<int64_t> start_time, int64_t end_time);
Event fewer_nodes(size_t nodes);
Event alive();
Event stopping(const Fault& reason);
Event needs_new_job_step();
Event ended(Outcome outcome, const std::string& detail);
Event decided(const Verdict& verdict);
// Written by the coordinator.
Event leading(uint32_t job_step, const std::string& host);
Event arrived(int workers, const std::string& master_addr, int master_port);
Event began(bool is_warm, const std::string& why_cold);
Event client();
Event progress(int64_t first, int64_t step, double seconds_ago);
Event last_step(int64_t step);
Event passed_rung(int rung, int64_t step);
Event rewrote_once();
Event overdue();
Event stalled(const Fault& stall);
Event stall_ended(const Fault& stall);
Event gpu_check_failed(const std::string& detail);
Event gpu_warning(const Fault& fault);
Event slow_ranks(const std::vector<Fault>& ranks);
Event breakpoints(const std::map<int, std::string>& places);
Event usage(const Usage& usage);
// Written by both.
Event fault(const Fault& fault);
Event lost(const std::string& host);
}  // namespace event

// Writes attempt-N.jsonl for the supervisor, or rescue-N.jsonl for the process that takes over from a lost
// supervisor.
class AttemptLog {
 public:
  // Claims the next attempt number. Returns nothing if another process was faster. Only a supervisor passes
  // `progress`.
  static std::optional<AttemptLog> claim(const RunFolder& folder, const History& history,
                                         const Allocation& allocation,
                                         const std::optional<CheckpointProgress>& progress = {});
  // Returns nothing if another process has already begun to take the attempt over.
  static std::optional<AttemptLog> claim_takeover(const RunFolder& folder, int number, const Fault& fault);
  // Only the supervisor of a later allocation may call this, because any other writer is gone by then.
  static AttemptLog reopen_takeover(const RunFolder& folder, int number);

  int number() const { return number_; }
  void add(const Event& event);

 private:
  AttemptLog(JsonLog log, int number) : log_(std::move(log)), number_(number) {}
  JsonLog log_;
  int number_;
};

// Writes lead-N.jsonl or usage-N.jsonl for the coordinator of attempt N. Several threads may use it.
class CoordinatorLog {
 public:
  CoordinatorLog(const RunFolder& folder, int attempt, std::string_view kind = "lead")
      : path_(event_file(folder, kind, attempt)) {}

  // Throws an Error if the file cannot be created. `add` also opens the file, but only warns if that fails.
  void open();
  void add(Event event);
  void sync();

  void resumed(std::optional<int64_t> step, int64_t sequence);
  void found_files(const std::vector<CheckpointFile>& files);
  void resumed_file(const CheckpointFile& file, bool fell_back);
  void passed_over(const PassedOver& checkpoint);
  void started_over() { add({"started_over"}); }
  void loss(std::optional<int64_t> diverged_step);
  void checkpoint(int64_t step, bool advanced, const SaveSeconds& seconds);

 private:
  fs::path path_;
  std::recursive_mutex mutex_;
  std::optional<JsonLog> log_;
  // Each progress event repeats the planned last step and the step at which the loss diverged, because some
  // readers read only the end of the file.
  Json repeated_ = Json::object();
};

// Writes request-N.jsonl, for `run stop` or `run cancel`.
void record_request(const RunFolder& folder, const Request& request);

// Reserves a little disk space, which is freed when an event cannot be written. This lets a run record that
// the disk is full.
void reserve_space(const RunFolder& folder);
void release_space(const RunFolder& folder);

}  // namespace run::store
