#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "base/fault.hpp"
#include "store/json_log.hpp"
#include "store/run_folder.hpp"

// A run's history. Each file in events/ has one writer: launch-N.jsonl the submit or resume,
// attempt-N.jsonl the supervisor, and lead-N.jsonl that attempt's lead. Creating the file claims the number.
namespace run::store {

constexpr int kEventFormat = 1;

struct Process {
  std::string host;
  int pid = 0;
  std::string stamp;

  static Process self();
};

enum class Outcome : uint8_t { kCompleted, kFailed, kInterrupted };

// One submit or resume.
struct Launch {
  int number = 0;
  double time = 0;
  bool local = false;  // in the foreground, and not by sbatch
  Process process;
  bool answered = false;  // sbatch has returned
  bool refused = false;
  std::optional<std::string> job_id;
  std::string cluster;
};

// One start of the ranks.
struct Attempt {
  int number = 0;
  int launch = 0;
  double time = 0;
  Process process;
  std::optional<std::string> job_id;
  std::string cluster;
  bool batch = false;  // the job is the run's own, not an allocation that it was started in
  std::optional<uint32_t> step;
  std::optional<Outcome> outcome;
  std::string detail;
  std::optional<Fault> fault;
};

struct History {
  std::vector<Launch> launches;
  std::vector<Attempt> attempts;

  int next_launch() const { return launches.empty() ? 0 : launches.back().number + 1; }
  int next_attempt() const { return attempts.empty() ? 0 : attempts.back().number + 1; }
  // The newest launch that Slurm did not refuse, and the newest attempt since; null if there is none.
  const Launch* current_launch() const;
  const Attempt* current_attempt() const;
};

History read_history(const RunFolder& folder);

// Whether a later attempt has begun, after which this one must write nothing more.
bool is_superseded(const RunFolder& folder, int attempt);

class LaunchLog {
 public:
  // Nothing if another process has taken that number.
  static std::optional<LaunchLog> claim(const RunFolder& folder, int number, bool local, const Strings& argv);

  void submitted(const std::string& job_id, const std::string& cluster);
  void refused(const std::string& reason);
  void unclear(const std::string& reason);

 private:
  explicit LaunchLog(JsonLog log) : log_(std::move(log)) {}
  JsonLog log_;
};

// Where an attempt runs; empty outside Slurm.
struct Allocation {
  std::optional<std::string> job_id;
  std::string cluster;
  bool batch = false;
};

class AttemptLog {
 public:
  // Takes the number after the history's last. Nothing if another process has.
  static std::optional<AttemptLog> claim(const RunFolder& folder, const History& history,
                                         const Allocation& allocation);

  int number() const { return number_; }
  void time_limit(int64_t end_time);
  void fault(const Fault& fault);
  void ended(Outcome outcome, const std::string& detail);

 private:
  AttemptLog(JsonLog log, int number) : log_(std::move(log)), number_(number) {}
  JsonLog log_;
  int number_;
};

class LeadLog {
 public:
  LeadLog(const RunFolder& folder, int attempt);

  void leading(uint32_t step);
  void arrived(int workers, const std::string& master_addr, int master_port);
  void fault(const Fault& fault);

 private:
  JsonLog log_;
};

}  // namespace run::store
