#include "store/identity.hpp"

#include <fmt/format.h>

#include <thread>

#include "base/error.hpp"
#include "store/history.hpp"
#include "store/run_info.hpp"

namespace run::store {

History read_history(const AttemptRef& attempt) {
  return attempt.history ? attempt.history->read(attempt.folder) : read_history(attempt.folder);
}

std::optional<std::string> find_run_id(const RunFolder& folder) {
  try {
    return read_info(folder).run_id;
  } catch (const Error&) {
    return std::nullopt;
  }
}

bool holds_run(const RunFolder& folder, const std::string& run_id) {
  if (const auto found = find_run_id(folder)) return found == run_id;
  std::error_code error;
  return fs::exists(folder.info(), error) || error;
}

bool FolderWatch::holds_run() {
  std::error_code error;
  const fs::file_time_type written = fs::last_write_time(folder_.info(), error);
  if (!error && written == confirmed_) return true;
  if (!error && find_run_id(folder_) == run_id_) {
    confirmed_ = written;
    return true;
  }
  if (store::holds_run(folder_, run_id_)) return true;
  std::this_thread::sleep_for(std::chrono::milliseconds(200));  // an editor may be replacing run.json
  return store::holds_run(folder_, run_id_);
}

Fault folder_moved(const RunFolder& folder) {
  return {.cause = cause::kMoved,
          .detail = fmt::format("the run folder {} was moved or deleted while the run was active",
                                folder.dir.string()),
          .hint = "if it was moved, give its new path to `run resume`"};
}

void check_holds_run(const RunFolder& folder, const std::string& run_id) {
  if (holds_run(folder, run_id)) return;
  const Fault fault = folder_moved(folder);
  throw Error(fault.detail, fault.hint);
}

void check_may_write(const AttemptRef& attempt) {
  check_holds_run(attempt.folder, attempt.run_id);
  if (is_superseded(attempt.folder, attempt.number))
    throw Error(fmt::format("a later attempt has taken over from attempt {}", attempt.number));
}

}  // namespace run::store
