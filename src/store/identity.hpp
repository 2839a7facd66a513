#pragma once

#include <memory>
#include <string>

#include "base/fault.hpp"
#include "store/history.hpp"

// A run is identified by its id, not by its path. While its job is alive, the user may move or delete the
// folder, and another run may take the same path.
namespace run::store {

// One attempt of one run.
struct AttemptRef {
  RunFolder folder;
  std::string run_id;
  int number = 0;
  std::shared_ptr<HistoryCache> history;  // may be null
};

History read_history(const AttemptRef& attempt);

// Returns nothing if run.json cannot be read, so that such a run can still be shown and stopped.
std::optional<std::string> find_run_id(const RunFolder& folder);

// Returns false if the folder is gone or holds another run. If run.json cannot be read, it returns true,
// because that proves neither.
bool holds_run(const RunFolder& folder, const std::string& run_id);

// Throws an Error if the folder is gone or holds another run.
void check_holds_run(const RunFolder& folder, const std::string& run_id);

// Checks `holds_run` repeatedly. While run.json does not change, each check costs one stat call.
class FolderWatch {
 public:
  FolderWatch(RunFolder folder, std::string run_id)
      : folder_(std::move(folder)), run_id_(std::move(run_id)) {}

  bool holds_run();

 private:
  RunFolder folder_;
  std::string run_id_;
  std::optional<fs::file_time_type> confirmed_;  // when the run.json that had our id was written
};

// The fault to report when `holds_run` is false.
Fault folder_moved(const RunFolder& folder);

// Throws an Error if the folder no longer holds the attempt's run, or if a later attempt has begun.
void check_may_write(const AttemptRef& attempt);

}  // namespace run::store
