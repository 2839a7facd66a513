#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"
#include "store/run_folder.hpp"

namespace run::store {

// The version of a run folder's layout, run.json, config.toml and metrics.jsonl.
constexpr int kFolderFormat = 1;

// The run that another was forked from, or that it evaluates.
struct Parent {
  fs::path dir;
  std::string run_id;
  std::string checkpoint;  // its name; may be empty
  std::optional<int64_t> step;
  std::optional<int64_t> evaluation;  // for an evaluation, the number of its folder in the parent's
};

void to_json(Json& json, const Parent& parent);

// What run.json holds: where a run came from.
struct RunInfo {
  std::string name;
  double created = 0;
  std::string host;
  fs::path cwd;  // where it was submitted from
  Strings argv;
  Json git;  // {"commit", "dirty"}, or null
  Json versions;
  std::optional<fs::path> snapshot_of;  // the tree that code/ is a copy of; it holds cwd
  Strings links;                        // the paths in code/ that are links, not copies
  std::optional<std::string> program;   // the first word of run.command, if bin/own/ has a copy of it
  std::string run_id;
  std::optional<Parent> parent;

  bool is_evaluation() const { return parent && parent->evaluation; }

  // Describes a run that this process is creating.
  static RunInfo now(const std::string& name, const Strings& argv);

  // Where the run's programs start.
  fs::path work_dir(const RunFolder& folder) const;
  // The name in bin/ of the copy of `program`.
  std::string program_copy() const { return "own/" + fs::path(program.value_or("")).filename().string(); }
};

std::string new_run_id();

// run.json is written last, and marks the folder as complete.
void write_info(const RunFolder& folder, const RunInfo& info);

// Throws a UsageError if this is not a run folder, or if it has a newer format.
RunInfo read_info(const RunFolder& folder);

}  // namespace run::store
