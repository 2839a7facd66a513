#include "store/events.hpp"

#include <fcntl.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/units.hpp"

namespace run::store {
namespace {

constexpr const char* kReserve = ".reserve";

Json event(std::string_view name, const Json& fields) {
  Json line{{"format", kEventFormat}, {"time", epoch_seconds()}, {"event", name}};
  line.update(fields);
  return line;
}

// Tries once more if there is a reserve to give up.
template <typename Write>
auto with_reserve(const fs::path& file, const Write& write) {
  try {
    return write();
  } catch (const Error&) {
    if (unlink((file.parent_path() / kReserve).c_str()) != 0) throw;
    return write();
  }
}

enum class Urgency : uint8_t { kSync, kLater };

void record(JsonLog& log, std::string_view name, const Json& fields, Urgency urgency = Urgency::kSync) {
  try {
    with_reserve(log.path(), [&] {
      log.append(event(name, fields));
      if (urgency == Urgency::kSync) log.sync();
    });
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

std::optional<JsonLog> claim_file(const fs::path& path, const Json& line) {
  create_dir(path.parent_path());
  if (!with_reserve(path, [&] { return create_file(path, to_line(line) + "\n"); })) return std::nullopt;
  return JsonLog(path);
}

Json signed_event(std::string_view name, Json fields) {
  const Process self = Process::self();
  fields.update({{"host", self.host}, {"pid", self.pid}, {"stamp", self.stamp}});
  return event(name, fields);
}

}  // namespace

std::optional<LaunchLog> LaunchLog::claim(const RunFolder& folder, int number, bool local,
                                          const Strings& argv, bool follows) {
  auto log = claim_file(event_file(folder, "launch", number),
                        signed_event("launched", {{"local", local}, {"argv", argv}, {"follows", follows}}));
  return log ? std::optional(LaunchLog(log->path(), number)) : std::nullopt;
}

void LaunchLog::add(std::string_view name, const Json& fields) {
  try {
    JsonLog log(path_);
    record(log, name, fields);
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

void LaunchLog::waiting(const Strings& after) { add("waiting", {{"after", after}}); }

void LaunchLog::in_line() { add("in_line", Json::object()); }

void LaunchLog::in_array(const fs::path& script, int64_t task, const std::string& array_id) {
  add("in_array", {{"script", script.string()}, {"task", task}, {"array_id", array_id}});
}

void LaunchLog::submitted(const std::string& job_id, const std::string& cluster) {
  add("submitted", {{"job_id", job_id}, {"cluster", cluster}});
}

void LaunchLog::refused(const std::string& reason) { add("refused", {{"reason", reason}}); }

void LaunchLog::unclear(const std::string& reason) { add("unclear", {{"reason", reason}}); }

std::optional<AttemptLog> AttemptLog::claim(const RunFolder& folder, const History& history,
                                            const Allocation& allocation,
                                            const std::optional<CheckpointProgress>& progress) {
  const int number = history.next_attempt();
  const CheckpointProgress newest = progress.value_or(CheckpointProgress{});
  auto log = claim_file(event_file(folder, "attempt", number),
                        signed_event("started", {{"launch", history.launch_number()},
                                                 {"job_id", or_null(allocation.job_id)},
                                                 {"cluster", allocation.cluster},
                                                 {"batch", allocation.batch},
                                                 {"life", allocation.life},
                                                 {"node", allocation.node},
                                                 {"since", allocation.since},
                                                 {"gpus", or_null(allocation.gpus)},
                                                 {"supervised", progress.has_value()},
                                                 {"checkpoint_step", or_null(newest.step)},
                                                 {"checkpoint_time", or_null(newest.file_time)},
                                                 {"checkpoint_file", newest.file},
                                                 {"checkpoint_hash", newest.file_hash}}));
  return log ? std::optional(AttemptLog(std::move(*log), number)) : std::nullopt;
}

std::optional<AttemptLog> AttemptLog::claim_rescue(const RunFolder& folder, int number, const Fault& fault) {
  auto log = claim_file(event_file(folder, "rescue", number), event("found_dead", fault));
  return log ? std::optional(AttemptLog(std::move(*log), number)) : std::nullopt;
}

AttemptLog AttemptLog::reopen_rescue(const RunFolder& folder, int number) {
  return {JsonLog(event_file(folder, "rescue", number)), number};
}

void AttemptLog::time_limit(std::optional<int64_t> start_time, int64_t end_time) {
  record(log_, "time_limit", {{"start_time", or_null(start_time)}, {"end_time", end_time}}, Urgency::kLater);
}

void AttemptLog::alive() { record(log_, "alive", Json::object(), Urgency::kLater); }

void AttemptLog::fault(const Fault& fault) { record(log_, "fault", fault); }

void AttemptLog::lost(const std::string& host) { record(log_, "lost", {{"host", host}}); }

void AttemptLog::stopping(const Fault& reason) { record(log_, "stopping", reason); }

void AttemptLog::ended(Outcome outcome, const std::string& detail) {
  record(log_, "ended", {{"outcome", name_of(outcome)}, {"detail", detail}});
}

void AttemptLog::decided(const Verdict& verdict) {
  record(log_, "decided",
         {{"action", name_of(verdict.action)}, {"state", name_of(verdict.state)}, {"reason", verdict.reason}},
         verdict.action == Action::kRestart ? Urgency::kLater : Urgency::kSync);
}

CoordinatorLog::CoordinatorLog(const RunFolder& folder, int attempt)
    : log_(event_file(folder, "lead", attempt)) {}

void CoordinatorLog::leading(uint32_t step) { record(log_, "leading", {{"step", step}}); }

void CoordinatorLog::arrived(int workers, const std::string& master_addr, int master_port) {
  record(log_, "arrived", {{"workers", workers}, {"master_addr", master_addr}, {"master_port", master_port}},
         Urgency::kLater);
}

void CoordinatorLog::began() { record(log_, "began", Json::object()); }

void CoordinatorLog::client() { record(log_, "client", Json::object()); }

void CoordinatorLog::resumed(std::optional<int64_t> step, int64_t sequence) {
  record(log_, "resumed", {{"step", or_null(step)}, {"sequence", sequence}}, Urgency::kLater);
}

void CoordinatorLog::found_files(const std::vector<CheckpointFile>& files) {
  Json list = Json::array();
  for (const CheckpointFile& file : files) list.push_back(Json::array({file.path, file.time}));
  record(log_, "found_files", {{"files", list}}, Urgency::kLater);
}

void CoordinatorLog::resumed_file(const CheckpointFile& file, bool fell_back) {
  record(log_, "resumed_file", {{"path", file.path}, {"modified", file.time}, {"fell_back", fell_back}});
}

void CoordinatorLog::passed_over(const PassedOver& checkpoint) {
  record(log_, "passed_over",
         {{"path", checkpoint.path}, {"reason", checkpoint.reason}, {"kept_as", checkpoint.kept_as}});
}

void CoordinatorLog::started_over() { record(log_, "started_over", Json::object()); }

void CoordinatorLog::progress(int64_t first, int64_t step) {
  Json fields{{"first", first}, {"step", step}};
  if (last_step_) fields["last_step"] = *last_step_;
  if (diverged_step_) fields["diverged_step"] = *diverged_step_;
  record(log_, "progress", fields, Urgency::kLater);
}

void CoordinatorLog::last_step(int64_t step) {
  last_step_ = step;
  record(log_, "last_step", {{"last_step", step}}, Urgency::kLater);
}

void CoordinatorLog::loss(std::optional<int64_t> diverged_step) {
  diverged_step_ = diverged_step;
  record(log_, "loss", {{"diverged_step", or_null(diverged_step)}}, Urgency::kLater);
}

void CoordinatorLog::checkpoint(int64_t step, bool advanced) {
  record(log_, "checkpoint", {{"step", step}, {"advanced", advanced}}, Urgency::kLater);
}

void CoordinatorLog::rewrote_once() { record(log_, "rewrote_once", Json::object()); }

void CoordinatorLog::fault(const Fault& fault) { record(log_, "fault", fault); }

void CoordinatorLog::lost(const std::string& host) { record(log_, "lost", {{"host", host}}); }

void CoordinatorLog::overdue() { record(log_, "overdue", Json::object()); }

void CoordinatorLog::sync() { log_.sync(); }

void record_request(const RunFolder& folder, const Request& request) {
  const Json line = signed_event(
      "requested",
      {{"cancel", request.cancel}, {"launch", request.launch}, {"job_id", or_null(request.job_id)}});
  for (int number = 0; !claim_file(event_file(folder, "request", number), line);) ++number;
}

void reserve_space(const RunFolder& folder) {
  constexpr size_t kBytes = size_t{64} << 10;
  const Fd file(
      open((folder.events() / kReserve).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  if (file) write_all(file.get(), random_hex(kBytes / 2));  // zeros might take no space
}

void release_space(const RunFolder& folder) { unlink((folder.events() / kReserve).c_str()); }

}  // namespace run::store
