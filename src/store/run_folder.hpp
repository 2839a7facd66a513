#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/files.hpp"

namespace run::store {

constexpr std::string_view kRunPrefix = "run_";
constexpr std::string_view kSweepPrefix = "sweep_";
constexpr const char* kSweepFile = "sweep.json";
constexpr std::string_view kRemovedPrefix = ".removed-";
// The TensorBoard files that `run` writes start with this, and those of a program do not.
constexpr std::string_view kTensorBoardPrefix = "events.out.tfevents.attempt-";

// The paths of everything in a run folder.
struct RunFolder {
  fs::path dir;

  fs::path config() const { return dir / "config.toml"; }
  fs::path script() const { return dir / "job.sbatch"; }
  fs::path info() const { return dir / "run.json"; }
  fs::path program(const std::string& name) const { return dir / "bin" / name; }
  // run_frameworks writes this when it cannot attach to the program.
  fs::path not_attached() const { return dir / "not-attached.txt"; }
  fs::path client_dir() const { return dir / "bin" / "python"; }
  fs::path events() const { return dir / "events"; }
  fs::path metrics() const { return dir / "metrics.jsonl"; }
  fs::path report() const { return dir / "report.html"; }
  fs::path logs() const { return dir / "logs"; }
  fs::path job_log() const { return logs() / "job.log"; }
  fs::path rank_log(int rank) const { return logs() / ("rank-" + std::to_string(rank) + ".log"); }
  fs::path checkpoints() const { return dir / "checkpoints"; }
  fs::path set_aside() const { return dir / "set-aside"; }
  fs::path node_log(int node) const { return logs() / ("node-" + std::to_string(node) + ".log"); }
  fs::path tensorboard() const { return dir / "tensorboard"; }
  fs::path exports() const { return dir / "exports.json"; }
  fs::path profile(int attempt) const { return dir / "profile" / attempt_file(attempt); }
  fs::path environment(int attempt) const { return dir / "environment" / attempt_file(attempt); }
  fs::path code() const { return dir / "code"; }
  fs::path evaluations() const { return dir / "evaluations"; }
  fs::path evaluation(int64_t number) const { return evaluations() / std::to_string(number); }
  // A run folder that never runs. Each evaluation is a copy of it, and so has the code of the submit.
  fs::path evaluation_template() const { return dir / ".evaluation"; }

  static std::string attempt_file(int attempt) { return "attempt-" + std::to_string(attempt) + ".json"; }

  bool is_point() const;  // whether the run is a point of a sweep
  fs::path root() const;
  std::string label() const;  // "gpt/run_3", or "gpt/sweep_2/run_3"
};

// The number in a name like "run_3".
std::optional<int64_t> number_after(std::string_view prefix, std::string_view name);

// Throws a UsageError if the run or sweep in `dir` has a newer format than this version can read.
void check_format(const fs::path& dir, int format, int supported, const std::string& hint);

// Creates the folder, with events/ and logs/.
void lay_out(const RunFolder& folder);

// The folder of a run or a sweep that is being created. Unless `keep` is called, the destructor removes it
// and any parent folders that were created for it.
class NewRun {
 public:
  // Takes the next free number in root/name. Concurrent callers get different numbers.
  NewRun(const fs::path& root, const std::string& name, std::string_view prefix = kRunPrefix);
  NewRun(const NewRun&) = delete;
  NewRun& operator=(const NewRun&) = delete;
  ~NewRun();

  const RunFolder& folder() const { return folder_; }
  void keep(bool kept = true) { kept_ = kept; }

  // The newest earlier run or sweep with the same name and prefix.
  const std::optional<RunFolder>& previous() const { return previous_; }

 private:
  void claim(const fs::path& parent, std::string_view prefix);
  void make_parents(const fs::path& dir);
  void discard() noexcept;

  RunFolder folder_;
  std::optional<RunFolder> previous_;
  std::vector<fs::path> made_;
  bool kept_ = false;
};

// Keeps later runs from getting the number of a run or sweep that is being removed, since configs and notes
// may still name it. One empty file, such as .removed-run_3, stands for all numbers up to its own.
void reserve_number_of(const fs::path& dir);

// Throws unless the current user owns the folder, because the programs in it will run as that user.
void check_owned(const RunFolder& folder);

}  // namespace run::store
