// Waiting for a stalled file system. Ranks that are blocked on one look as if they hang, but a restart would
// only lose their steps and block again. So when anything takes long, the workers check their file systems.
// While one does not answer, the time-outs for hangs, stops and aborts stand still.

#include <fmt/format.h>

#include "coordinator/machine.hpp"

namespace run::coordinator {
namespace {

// After a file server has come back, its clients may take minutes to notice, one after the other.
constexpr Duration kLongestStallOfOneNode = std::chrono::minutes(5);

constexpr const char* kStorageHint =
    "the cluster's staff may know of an outage; recovery.storage_timeout sets how long the run waits";

}  // namespace

// How long the current phase has been waiting, if that is long enough to suspect the file system.
std::optional<Duration> Machine::long_wait() const {
  const Duration waited = now_ - entered_at_;
  const Duration usual = (is<Stopping>() ? settings_.timing.stop : plan::kAbortTimeout) / 4;
  if (is<CheckingNodes, Stopping, Aborting>() && waited >= usual) return waited;
  return is<Running, Stopping>() ? attempt_.watchdog.long_wait() : std::nullopt;
}

// Has the workers check their file systems during a long wait, at growing intervals. Returns the folder that
// each host is still waiting for.
Machine::StalledHosts Machine::check_workers_storage() {
  const auto waited = long_wait();
  if (!waited) return {};
  if (now_ >= attempt_.storage.next_check) {
    attempt_.storage.next_check = now_ + *waited / 4;
    emit(Broadcast{protocol::CheckStorage{}});
  }
  StalledHosts stalled;
  for (const Member& member : members_.all()) {
    if (member.is_in_attempt && !member.heartbeat.stalled_on.empty())
      stalled.emplace(member.arrival.host, member.heartbeat.stalled_on);
  }
  return stalled;
}

// Whether the coordinator has work on checkpoints, and that work has not moved since the last tick.
bool Machine::is_own_work_blocked() {
  const bool has_work = is_before_abort() ? attempt_.disk_calls > 0 || attempt_.is_preparing : is<Closing>();
  if (has_work) emit(MeasureDiskWork{});
  return std::exchange(attempt_.storage.awaits_own_work, has_work) && has_work;
}

Fault Machine::describe_stall(const StalledHosts& stalled) const {
  const auto& [host, dir] = *stalled.begin();
  const bool is_one_nodes = attempt_.storage.of_one_node >= kLongestStallOfOneNode;
  return {.cause = cause::kStorage,
          .host = stalled.size() == 1 ? host : "",
          .detail = fmt::format("the file system of {} has not answered {} for {}{}", dir,
                                stalled.size() == 1 ? host : count_of(std::ssize(stalled), "node"),
                                format_duration(attempt_.storage.stalled_for),
                                is_one_nodes ? ", though it answers the other nodes" : ""),
          .hint = kStorageHint,
          .step = with_followed_steps(attempt_.seen).step,
          // On Lustre, only this node's file may have landed on a dead server.
          .blame = is_one_nodes ? Blame::kMaybe : Blame::kNone};
}

void Machine::watch_storage() {
  const plan::Timing& timing = settings_.timing;
  Storage& storage = attempt_.storage;
  StalledHosts stalled = check_workers_storage();
  // Every node checks the run folder. If that answers all but one, a restart may help after all.
  const bool is_one_nodes = stalled.size() == 1 && stalled.begin()->second == settings_.run_dir &&
                            settings_.job_step.hosts.size() > 1 && is_before_abort();
  storage.of_one_node = is_one_nodes ? storage.of_one_node + timing.tick() : Duration::zero();
  if (is_own_work_blocked()) stalled.emplace(settings_.host, settings_.run_dir);
  if (stalled.empty()) return end_stall();

  storage.stalled_for += timing.tick();
  storage.has_given_up |= timing.storage && (storage.stalled_for >= *timing.storage ||
                                             storage.of_one_node >= kLongestStallOfOneNode);
  if (storage.has_given_up) return is<Closing>() ? finish_closing() : fail(describe_stall(stalled));
  if (is<Stopping, Aborting>()) deadline_ += timing.tick();
  report_stall(describe_stall(stalled), stalled.begin()->second);
}

// A file system that is only slow holds the time-outs up too, but is not reported.
void Machine::report_stall(const Fault& stall, const std::string& dir) {
  Storage& storage = attempt_.storage;
  const plan::Timing& timing = settings_.timing;
  const Duration shortest =
      std::clamp<Duration>(timing.limits.hang.value_or(kNever) / 2, 3 * timing.tick(),
                           std::max<Duration>(3 * timing.tick(), std::chrono::minutes(1)));
  if (storage.stalled_for < shortest || storage.reported_dir) return;
  storage.reported_dir = dir;
  storage.last_stall = stall;
  tell_supervisor(protocol::Stalled{dir});
  record(store::event::stalled(stall));
  emit(Note{stall.detail + "; the run waits for it", /*is_warning=*/true});
}

void Machine::end_stall() {
  Storage& storage = attempt_.storage;
  const Duration time = std::exchange(storage.stalled_for, Duration::zero());
  const auto dir = std::exchange(storage.reported_dir, std::nullopt);
  if (!dir || !storage.last_stall) return;
  storage.last_stall_ended_at = now_;
  tell_supervisor(protocol::Stalled{});
  if (storage.has_given_up) return;
  storage.last_stall->detail =
      fmt::format("the run waited {} for the file system of {}", format_duration(time), *dir);
  record(store::event::stall_ended(*storage.last_stall));
  emit(Note{storage.last_stall->detail});
}

// PyTorch's own time-out of a collective goes on during a stall, and may end ranks that only wait for it.
Fault Machine::blame_storage_if_stalled(Fault fault) const {
  constexpr Duration kTimeToNotice = std::chrono::minutes(1);
  const Storage& storage = attempt_.storage;
  const auto& stall = storage.last_stall;
  const bool is_recent = storage.reported_dir || now_ - storage.last_stall_ended_at < kTimeToNotice;
  const bool has_timed_out =
      fault.cause == cause::kHang || fault.evidence.symptom == Symptom::kCollectiveTimeout;
  if (!stall || !is_recent || !has_timed_out || stall->step != with_followed_steps(attempt_.seen).step)
    return fault;
  fault.cause = cause::kStorage;
  fault.detail = stall->detail + "; then " + fault.detail;
  fault.hint = stall->hint;
  fault.blame = Blame::kNone;
  return fault;
}

}  // namespace run::coordinator
