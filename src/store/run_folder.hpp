#pragma once

#include <optional>
#include <string>

#include "base/files.hpp"
#include "base/json.hpp"

namespace run::store {

// The version of a run folder's layout, run.json and config.toml.
constexpr int kFolderFormat = 1;

// Names everything in a run folder.
struct RunFolder {
  fs::path dir;

  fs::path config() const { return dir / "config.toml"; }
  fs::path script() const { return dir / "job.sbatch"; }
  fs::path info() const { return dir / "run.json"; }
  fs::path program(const std::string& name) const { return dir / "bin" / name; }
  fs::path events() const { return dir / "events"; }
  fs::path metrics() const { return dir / "metrics.jsonl"; }
  fs::path logs() const { return dir / "logs"; }
  fs::path job_log() const { return logs() / "job.log"; }
  fs::path rank_log(int rank) const { return logs() / ("rank-" + std::to_string(rank) + ".log"); }
  fs::path checkpoints() const { return dir / "checkpoints"; }
  // What config.toml held before the given launch changed it.
  fs::path config_before(int launch) const {
    return dir / ("config.before-" + std::to_string(launch) + ".toml");
  }

  // "gpt/run_3"
  std::string label() const { return dir.parent_path().filename() / dir.filename(); }
};

// The number in a name like "run_3".
std::optional<int64_t> run_number(const std::string& name);

// The folder of the highest-numbered run in root/name.
std::optional<RunFolder> newest_run(const fs::path& parent);

// A run folder in the making. Unless kept, it is removed again, with the parents made for it.
class NewRun {
 public:
  // Takes the next free number in root/name. Callers at the same moment get different ones.
  NewRun(const fs::path& root, const std::string& name);
  NewRun(const NewRun&) = delete;
  NewRun& operator=(const NewRun&) = delete;
  ~NewRun();

  const RunFolder& folder() const { return folder_; }
  void keep() { kept_ = true; }

  // Puts a copy of the program in bin/. Runs of one name share the disk space of equal copies.
  void add_program(const fs::path& source, const std::string& name) const;

 private:
  void claim(const fs::path& parent);
  void make_parents(const fs::path& dir);
  void discard() noexcept;

  RunFolder folder_;
  std::optional<RunFolder> previous_;
  std::vector<fs::path> made_;
  bool kept_ = false;
};

// Writes run.json, which marks the folder as whole.
void write_info(const RunFolder& folder, const Json& fields);

// Reads run.json. Throws a UsageError if this is no run folder, or one of a later format.
Json read_info(const RunFolder& folder);

// Throws unless the folder is ours: what it holds will run as us.
void check_owned(const RunFolder& folder);

}  // namespace run::store
