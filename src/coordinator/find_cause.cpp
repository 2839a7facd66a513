// When one rank fails, the others soon fail too, because their connections to it close or time out. They may
// even exit before it does. So such a secondary failure is held back for a while, to give the original
// failure time to be reported.

#include "coordinator/machine.hpp"
#include "diagnose/faults.hpp"

namespace run::coordinator {
namespace {

constexpr Duration kTimeToReport = std::chrono::seconds(2);  // for the reports of all nodes to arrive
constexpr Duration kTimeToExit = std::chrono::seconds(15);   // for a rank that has closed its sockets
constexpr Duration kTimeToDump = std::chrono::seconds(10);

}  // namespace

void Machine::on(Member& /*member*/, const Fault& fault) {
  if (!diagnose::is_secondary(fault)) return fail(fault);
  if (is<Running, Stopping>()) enter(WaitingForCause{fault, now_});
  auto* waiting = std::get_if<WaitingForCause>(&phase_);
  // A time-out tells more than the closed connections that follow it.
  if (waiting != nullptr && fault.evidence.symptom > waiting->secondary.evidence.symptom)
    waiting->secondary = fault;
  if (is<GatheringWorkers, CheckingNodes>()) return fail(fault);
  // Once all ranks but one have timed out, there is no one left to wait for.
  const bool is_one_left = waiting != nullptr && ++waiting->failed_ranks == settings_.ranks() - 1;
  if (is_one_left && waiting->secondary.evidence.symptom == Symptom::kCollectiveTimeout &&
      !may_have_lost_node())
    dump_stacks(waiting->secondary);
}

void Machine::wait_for_cause(const WaitingForCause& phase) {
  const Duration waited = now_ - phase.since;
  if (waited <= std::max(kTimeToReport, settings_.timing.late()) || may_have_lost_node()) return;
  if (phase.secondary.evidence.symptom == Symptom::kCollectiveTimeout) return dump_stacks(phase.secondary);
  if (attempt_.seen.finished || attempt_.is_told_to_stop) return fail(cause_behind(phase.secondary));
  if (waited > kTimeToExit) dump_stacks(phase.secondary);
}

// Called when no rank has reported a failure of its own. A rank that exited early with 0 may be the cause.
Fault Machine::cause_behind(const Fault& secondary) const {
  const auto rank = attempt_.seen.finished;
  if (!rank || secondary.evidence.symptom != Symptom::kPeerClosed) return secondary;
  const auto members = members_.all();
  const auto worker =
      std::ranges::find(members, rank, [](const Member& one) { return one.heartbeat.finished; });
  return diagnose::early_exit(*rank, worker != members.end() ? (*worker).arrival.host : "");
}

void Machine::dump_stacks(std::variant<std::string, Fault> reason) {
  enter(DumpingStacks{std::move(reason), members_.in_attempt()}, kTimeToDump);
  emit(Broadcast{protocol::DumpStacks{}});
}

void Machine::on(Member& member, const protocol::Report& report) {
  auto* dump = std::get_if<DumpingStacks>(&phase_);
  if (dump == nullptr || dump->awaited.erase(member.id) == 0) return;
  dump->reports.insert(dump->reports.end(), report.ranks.begin(), report.ranks.end());
  if (dump->awaited.empty()) conclude_from_stacks();
}

void Machine::conclude_from_stacks() {
  const DumpingStacks dump = std::get<DumpingStacks>(std::move(phase_));
  const auto straggler = attempt_.saves.straggler();
  enter(Running{});
  fail(std::visit(Overloaded{[&](const std::string& overdue) {
                               return diagnose::describe_hang(overdue, dump.reports, straggler);
                             },
                             [&](const Fault& secondary) {
                               return diagnose::explain_secondary(secondary, dump.reports, straggler);
                             }},
                  dump.reason));
}

}  // namespace run::coordinator
