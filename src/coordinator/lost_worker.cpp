// Noticing that a worker is lost, and deciding which node to blame. A node is blamed only if it goes silent.
// A connection that closes shows that the node's kernel is alive, and its worker may only have been killed:
// Slurm kills all workers of a job step when one node goes down. supervisor/lost_nodes.cpp decides how the
// run continues.

#include <fmt/format.h>

#include "coordinator/machine.hpp"
#include "diagnose/faults.hpp"

namespace run::coordinator {

void Machine::on(Member& member, const protocol::LeaseExpired& /*notice*/) {
  lose(member.id,
       "it heard nothing from the coordinator for " + format_duration(settings_.timing.worker_lease()),
       /*was_silent=*/true);
}

// The time-out is kept exactly, and not only to the next tick: if this node is the one that is cut off, the
// others start the run elsewhere as soon as it has passed.
void Machine::lose_silent_workers() {
  const Duration timeout = settings_.timing.worker_timeout();
  for (const ConnectionId id : members_.silent_since(now_ - timeout))
    lose(id, "it has not answered for " + format_duration(timeout), /*was_silent=*/true);
  next_loss_ = kNever;
  for (const ConnectionId id : members_.silent_since(next_tick_ - timeout))
    next_loss_ = std::min(next_loss_, members_.at(id).contact.heard_at() + timeout + Duration(1));
}

void Machine::lose(ConnectionId id, const std::string& reason, bool was_silent) {
  if (members_.find(id) == nullptr) return;
  const Member member = members_.at(id);
  const std::string& host = member.arrival.host;
  const std::string detail = fmt::format("lost worker {} on {}: {}", member.arrival.worker, host, reason);
  if (was_silent) silent_hosts_.insert(host);
  const Fault fault = was_silent ? explain_silence(member, detail) : diagnose::loss_of_process(host, detail);
  members_.remove(id);
  emit(Disconnect{id});
  hash_shares_.drop(id);
  give_hashes_if_complete();
  if (is<Idle>()) {
    tell_supervisor(fault);
    return give_up_job_step();
  }
  const bool has_finished_its_part =
      attempt_.started_at && !member.is_in_attempt && !(was_silent && is<WaitingForCause, DumpingStacks>());
  if (was_silent && !(has_finished_its_part && is_before_abort())) record_lost(fault.host);
  if (!has_finished_its_part && is_before_abort()) fail(fault);
  stop_waiting_for(id);
  if (was_silent && is<Aborting>()) abort(/*at_once=*/true);
}

// Either end may have caused the silence, so this also checks whether our own node stalled or was cut off.
Fault Machine::explain_silence(const Member& member, const std::string& detail) const {
  const std::string& own = settings_.host;
  const Duration late = settings_.timing.late();
  if (attempt_.lost_hosts.contains(own) || (stalled_at_ && now_ - *stalled_at_ < late))
    return diagnose::loss_of_node(
        own, "the coordinator on " + own + " stalled, and its workers stopped waiting for it");

  std::map<std::string, bool> is_silent;  // by host
  if (supervisor_host_) is_silent[*supervisor_host_] = supervisor_contact_.is_troubled(now_, late);
  for (const Member& one : members_.all()) is_silent[one.arrival.host] |= one.contact.is_troubled(now_, late);
  for (const std::string& host : silent_hosts_) is_silent[host] = true;
  for (const std::string& host : members_.missing_hosts()) is_silent[host] = true;
  is_silent.erase(own);
  if (is_silent.size() >= 2 && std::ranges::all_of(std::views::values(is_silent), std::identity()))
    return diagnose::loss_of_node(own, own + " was cut off from all other nodes");
  return diagnose::loss_of_node(member.arrival.host, detail);
}

void Machine::fail_to_gather() {
  const Strings missing = members_.missing_hosts();
  for (const std::string& host : saw_other_key_ ? Strings() : missing) record_lost(host);
  fail({.cause = cause::kArrival,
        .host = missing.empty() ? "" : missing.front(),
        .detail =
            fmt::format("only {} of {} workers arrived in {}; missing: {}", members_.arrived(),
                        members_.expected(), format_duration(settings_.timing.arrival), members_.missing()),
        .hint = saw_other_key_ ? "a worker had another key: set RUN_KEY to the same secret on all nodes"
                               : "check that those nodes are up and can reach " + settings_.host +
                                     ", or raise launch.timeout",
        .blame = saw_other_key_ ? Blame::kNone : Blame::kNode});
}

void Machine::record_lost(const std::string& host) {
  if (attempt_.lost_hosts.insert(host).second) record(store::event::lost(host));
}

}  // namespace run::coordinator
