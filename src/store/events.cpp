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
constexpr bool kNotUrgent = false;

Json line_of(std::string_view name, const Json& fields) {
  Json line{{"format", kEventFormat}, {"time", epoch_seconds()}, {"event", name}};
  line.update(fields);
  return line;
}

// If the write fails, this deletes the reserve file (see `reserve_space`) and tries once more.
template <typename Write>
auto with_reserve(const fs::path& file, const Write& write) {
  try {
    return write();
  } catch (const Error&) {
    if (unlink((file.parent_path() / kReserve).c_str()) != 0) throw;
    return write();
  }
}

void record(JsonLog& log, const Event& event) {
  try {
    with_reserve(log.path(), [&] {
      log.append(line_of(event.name, event.fields));
      if (event.is_urgent) log.sync();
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

Json line_with_process(std::string_view name, Json fields) {
  const Process self = Process::self();
  fields.update({{"host", self.host}, {"pid", self.pid}, {"stamp", self.stamp}});
  return line_of(name, fields);
}

}  // namespace

std::optional<LaunchLog> LaunchLog::claim(const RunFolder& folder, int number, bool local,
                                          const Strings& argv, bool follows) {
  auto log =
      claim_file(event_file(folder, "launch", number),
                 line_with_process("launched", {{"local", local}, {"argv", argv}, {"follows", follows}}));
  return log ? std::optional(LaunchLog(log->path(), number)) : std::nullopt;
}

void LaunchLog::add(std::string_view name, const Json& fields) {
  try {
    JsonLog log(path_);
    record(log, {std::string(name), fields});
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

void LaunchLog::waiting(const Strings& after) { add("waiting", {{"after", after}}); }

void LaunchLog::avoiding(const Strings& nodes) { add("avoiding", {{"nodes", nodes}}); }

void LaunchLog::in_line() { add("in_line", Json::object()); }

void LaunchLog::in_array(const fs::path& script, int64_t task, const std::string& array_id, bool shares_job) {
  add("in_array",
      {{"script", script.string()}, {"task", task}, {"array_id", array_id}, {"shares_job", shares_job}});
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
                        line_with_process("started", {{"launch", history.launch_number()},
                                                      {"job_id", or_null(allocation.job_id)},
                                                      {"cluster", allocation.cluster},
                                                      {"batch", allocation.batch},
                                                      {"life", allocation.life},
                                                      {"node", allocation.node},
                                                      {"since", allocation.since},
                                                      {"gpus", or_null(allocation.gpus)},
                                                      {"side_by_side", allocation.side_by_side},
                                                      {"supervised", progress.has_value()},
                                                      {"checkpoint_step", or_null(newest.step)},
                                                      {"checkpoint_time", or_null(newest.file_time)},
                                                      {"checkpoint_file", newest.file},
                                                      {"checkpoint_hash", newest.file_hash}}));
  return log ? std::optional(AttemptLog(std::move(*log), number)) : std::nullopt;
}

std::optional<AttemptLog> AttemptLog::claim_takeover(const RunFolder& folder, int number,
                                                     const Fault& fault) {
  auto log = claim_file(event_file(folder, "rescue", number), line_of("found_dead", fault));
  return log ? std::optional(AttemptLog(std::move(*log), number)) : std::nullopt;
}

AttemptLog AttemptLog::reopen_takeover(const RunFolder& folder, int number) {
  return {JsonLog(event_file(folder, "rescue", number)), number};
}

void AttemptLog::add(const Event& event) { record(log_, event); }

namespace event {

Event time_limit(std::optional<int64_t> start_time, int64_t end_time) {
  return {"time_limit", {{"start_time", or_null(start_time)}, {"end_time", end_time}}, kNotUrgent};
}

Event fewer_nodes(size_t nodes) { return {"fewer_nodes", {{"nodes", nodes}}, kNotUrgent}; }

Event alive() { return {"alive", Json::object(), kNotUrgent}; }

Event stopping(const Fault& reason) { return {"stopping", reason}; }

Event needs_new_job_step() { return {"needs_new_job_step", Json::object(), kNotUrgent}; }

Event ended(Outcome outcome, const std::string& detail) {
  return {"ended", {{"outcome", name_of(outcome)}, {"detail", detail}}};
}

Event decided(const Verdict& verdict) {
  return {
      "decided",
      {{"action", name_of(verdict.action)}, {"state", name_of(verdict.state)}, {"reason", verdict.reason}},
      verdict.action != Action::kRestart};
}

Event leading(uint32_t job_step, const std::string& host) {
  return {"leading", {{"step", job_step}, {"host", host}}};
}

Event arrived(int workers, const std::string& master_addr, int master_port) {
  return {"arrived",
          {{"workers", workers}, {"master_addr", master_addr}, {"master_port", master_port}},
          kNotUrgent};
}

Event began(bool is_warm, const std::string& why_cold) {
  return {"began", {{"warm", is_warm}, {"why_cold", why_cold}}};
}

Event client() { return {"client"}; }

Event progress(int64_t first, int64_t step, double seconds_ago) {
  return {"progress", {{"first", first}, {"step", step}, {"ago", seconds_ago}}, kNotUrgent};
}

Event last_step(int64_t step) { return {"last_step", {{"last_step", step}}, kNotUrgent}; }

Event passed_rung(int rung, int64_t step) { return {"passed_rung", {{"rung", rung}, {"step", step}}}; }

Event rewrote_once() { return {"rewrote_once"}; }

Event overdue() { return {"overdue"}; }

Event stalled(const Fault& stall) { return {"stalled", stall}; }

Event stall_ended(const Fault& stall) { return {"stall_ended", stall}; }

Event gpu_check_failed(const std::string& detail) { return {"gpu_check_failed", {{"detail", detail}}}; }

Event gpu_warning(const Fault& fault) { return {"gpu_warning", fault}; }

Event slow_ranks(const std::vector<Fault>& ranks) { return {"slow_ranks", {{"ranks", ranks}}}; }

Event breakpoints(const std::map<int, std::string>& places) { return {"breakpoints", {{"ranks", places}}}; }

Event usage(const Usage& usage) { return {"usage", fields_of(usage), kNotUrgent}; }

Event fault(const Fault& fault) { return {"fault", fault}; }

Event lost(const std::string& host) { return {"lost", {{"host", host}}}; }

}  // namespace event

void CoordinatorLog::open() {
  const std::scoped_lock lock(mutex_);
  if (!log_) log_.emplace(path_);
}

void CoordinatorLog::add(Event event) try {
  const std::scoped_lock lock(mutex_);
  open();
  if (event.name == "last_step" || event.name == "loss") repeated_.merge_patch(event.fields);
  if (event.name == "progress") event.fields.update(repeated_);
  if (log_) record(*log_, event);
} catch (const Error& error) {
  warn("{}", error.what());
}

void CoordinatorLog::sync() {
  const std::scoped_lock lock(mutex_);
  if (log_) log_->sync();
}

void CoordinatorLog::resumed(std::optional<int64_t> step, int64_t sequence) {
  add({"resumed", {{"step", or_null(step)}, {"sequence", sequence}}, kNotUrgent});
}

void CoordinatorLog::found_files(const std::vector<CheckpointFile>& files) {
  Json list = Json::array();
  for (const CheckpointFile& file : files) list.push_back(Json::array({file.path, file.time}));
  add({"found_files", {{"files", list}}, kNotUrgent});
}

void CoordinatorLog::resumed_file(const CheckpointFile& file, bool fell_back) {
  add({"resumed_file", {{"path", file.path}, {"modified", file.time}, {"fell_back", fell_back}}});
}

void CoordinatorLog::passed_over(const PassedOver& checkpoint) {
  add({"passed_over",
       {{"path", checkpoint.path}, {"reason", checkpoint.reason}, {"kept_as", checkpoint.kept_as}}});
}

void CoordinatorLog::loss(std::optional<int64_t> diverged_step) {
  add({"loss", {{"diverged_step", or_null(diverged_step)}}, kNotUrgent});
}

void CoordinatorLog::checkpoint(int64_t step, bool advanced, const SaveSeconds& seconds) {
  add({"checkpoint",
       {{"step", step},
        {"advanced", advanced},
        {"seconds", seconds.total},
        {"pause", seconds.pause},
        {"all_pauses", seconds.all_pauses}},
       kNotUrgent});
}

void record_request(const RunFolder& folder, const Request& request) {
  const Json line = line_with_process(
      "requested",
      {{"cancel", request.cancel}, {"launch", request.launch}, {"job_id", or_null(request.job_id)}});
  for (int number = 0; !claim_file(event_file(folder, "request", number), line);) ++number;
}

void reserve_space(const RunFolder& folder) {
  constexpr size_t kBytes = size_t{64} << 10;
  const Fd file(
      open((folder.events() / kReserve).c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kFileMode));
  if (file) write_all(file.get(), random_hex(kBytes / 2));  // a file system might compress zeros
}

void release_space(const RunFolder& folder) { unlink((folder.events() / kReserve).c_str()); }

}  // namespace run::store
