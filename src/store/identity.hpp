#pragma once

#include <memory>
#include <string>

#include "base/fault.hpp"
#include "store/history.hpp"

// A run is known by its id. Its path may come to hold another run, or none, while its job is still alive.
namespace run::store {

// One attempt of one run.
struct AttemptRef {
  RunFolder folder;
  std::string run_id;
  int number = 0;
  std::shared_ptr<HistoryCache> history;  // where the process has one
};

History read_history(const AttemptRef& attempt);

// Returns nothing if run.json cannot be read, so that such a run can still be shown and stopped.
std::optional<std::string> find_run_id(const RunFolder& folder);

// False if the folder is gone or holds another run. A failure to read it proves neither, and gives true.
bool holds_run(const RunFolder& folder, const std::string& run_id);

// Throws an Error if the folder is gone or holds another run.
void check_holds_run(const RunFolder& folder, const std::string& run_id);

// Answers `holds_run` over and over, for the cost of one stat while run.json stays as it is.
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

// Why a job ends when `holds_run` is false.
Fault folder_moved(const RunFolder& folder);

// Throws an Error unless the attempt may still write: its folder holds its run, and it has no successor.
void check_may_write(const AttemptRef& attempt);

}  // namespace run::store
