#pragma once

#include "store/history.hpp"
#include "store/json_log.hpp"

// Writing a run's history. Each file in events/ has one writer, and creating the file claims its number.
// Once a file is there, a failure to write to it is only a warning: a full disk must not stop whoever is
// about to end the ranks.
namespace run::store {

// launch-N.jsonl, by a submit, a resume, or the supervisor that submits a follow-up job.
class LaunchLog {
 public:
  // Nothing if another process has taken that number.
  static std::optional<LaunchLog> claim(const RunFolder& folder, int number, bool local, const Strings& argv,
                                        bool follows = false);

  int number() const { return number_; }
  void waiting(const Strings& after);
  void in_line();
  void in_array(const fs::path& script, int64_t task, const std::string& array_id);
  void submitted(const std::string& job_id, const std::string& cluster);
  void refused(const std::string& reason);
  void unclear(const std::string& reason);

 private:
  LaunchLog(fs::path path, int number) : path_(std::move(path)), number_(number) {}
  void add(std::string_view name, const Json& fields);

  fs::path path_;  // not kept open, since a sweep has thousands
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
};

// attempt-N.jsonl, by the supervisor; or rescue-N.jsonl, by whoever finds that supervisor gone.
class AttemptLog {
 public:
  // Takes the number after the history's last. Nothing if another process has. Only a supervisor
  // gives `progress`.
  static std::optional<AttemptLog> claim(const RunFolder& folder, const History& history,
                                         const Allocation& allocation,
                                         const std::optional<CheckpointProgress>& progress = {});
  // Nothing if another process has begun to rescue the attempt.
  static std::optional<AttemptLog> claim_rescue(const RunFolder& folder, int number, const Fault& fault);
  // For the supervisor of a later allocation, by when any other writer is gone.
  static AttemptLog reopen_rescue(const RunFolder& folder, int number);

  int number() const { return number_; }
  void time_limit(std::optional<int64_t> start_time, int64_t end_time);
  void alive();
  void fault(const Fault& fault);
  void lost(const std::string& host);
  void stopping(const Fault& reason);
  void ended(Outcome outcome, const std::string& detail);
  void decided(const Verdict& verdict);

 private:
  AttemptLog(JsonLog log, int number) : log_(std::move(log)), number_(number) {}
  JsonLog log_;
  int number_;
};

// lead-N.jsonl, by that attempt's lead.
class CoordinatorLog {
 public:
  CoordinatorLog(const RunFolder& folder, int attempt);

  void leading(uint32_t step);
  void arrived(int workers, const std::string& master_addr, int master_port);
  void began();
  void client();
  void resumed(std::optional<int64_t> step, int64_t sequence);
  void found_files(const std::vector<CheckpointFile>& files);
  void resumed_file(const CheckpointFile& file, bool fell_back);
  void passed_over(const PassedOver& checkpoint);
  void started_over();
  void progress(int64_t first, int64_t step);
  void last_step(int64_t step);
  void loss(std::optional<int64_t> diverged_step);
  void checkpoint(int64_t step, bool advanced);
  void rewrote_once();
  void fault(const Fault& fault);
  void lost(const std::string& host);
  void overdue();
  void sync();

 private:
  JsonLog log_;
  // These two are repeated with the progress, for readers of only the file's end.
  std::optional<int64_t> last_step_;
  std::optional<int64_t> diverged_step_;
};

// request-N.jsonl, by `run stop` or `run cancel`.
void record_request(const RunFolder& folder, const Request& request);

// Holds back a little disk space, which is given up when an event cannot be written. So a run can still say
// that the disk is full.
void reserve_space(const RunFolder& folder);
void release_space(const RunFolder& folder);

}  // namespace run::store
