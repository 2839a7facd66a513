// Before the ranks start, the coordinator reads the run folder, and each worker checks and sets up its node.
// A node on which CUDA does not start is replaced, unless it starts on none.

#include <fmt/format.h>

#include "coordinator/machine.hpp"

namespace run::coordinator {

void Machine::prepare() {
  enter(CheckingNodes{});
  record(store::event::arrived(members_.size(), rank_zero_.master_addr, rank_zero_.master_port));
  attempt_.is_preparing = true;
  emit(PrepareAttempt{});
}

void Machine::on(const Prepared& event) {
  attempt_.stops_early = event.stops_early;
  attempt_.is_preparing = false;
  auto* checking = std::get_if<CheckingNodes>(&phase_);
  if (checking == nullptr) return;
  checking->has_failed_before = event.has_failed_gpu_check;
  attempt_.earlier_faults = event.earlier_faults;
  attempt_.auto_interval = event.auto_interval;
  if (event.auto_interval) attempt_.barrier.set_interval(event.auto_interval->interval({}));
  protocol::Prepare attempt = event.attempt;
  attempt.master_addr = rank_zero_.master_addr;
  attempt.master_port = rank_zero_.master_port;
  members_.begin_attempt();
  emit(Broadcast{attempt});
}

void Machine::on(Member& member, const protocol::Ready& ready) {
  auto* checking = std::get_if<CheckingNodes>(&phase_);
  if (checking == nullptr) return;
  if (!ready.gpu_error.empty()) checking->gpu_errors.emplace(member.arrival.host, ready.gpu_error);
  checking->is_warm |= ready.is_warm;
  if (checking->why_cold.empty()) checking->why_cold = ready.why_cold;
  if (++checking->ready < members_.expected()) return;
  const CheckingNodes checks = *checking;
  if (checks.gpu_errors.empty() || may_start_despite(checks)) start_ranks(checks);
}

void Machine::start_ranks(const CheckingNodes& checks) {
  if (std::exchange(told_why_cold_, checks.why_cold) != checks.why_cold && !checks.why_cold.empty())
    emit(Note{
        fmt::format("this is {}a cold start, since {}", checks.is_warm ? "in part " : "", checks.why_cold)});
  enter(Running{});
  attempt_.started_at = now_;
  record(store::event::began(checks.is_warm, checks.why_cold));
  emit(Broadcast{protocol::Start{}});
  tell_supervisor(protocol::Start{});
}

// If CUDA starts on no node, the cause is in the cluster or the job, and the program may not even be
// affected, as in a container with its own driver library. A job on one node can find that out only by trying
// another.
bool Machine::may_start_despite(const CheckingNodes& checks) {
  const auto& [host, error] = *checks.gpu_errors.begin();
  const std::string detail = fmt::format("on {}: {}", host, error);
  record(store::event::gpu_check_failed(detail));
  std::set<std::string> hosts;
  for (const Member& member : members_.all()) hosts.insert(member.arrival.host);
  const bool can_try_another = settings_.can_change_nodes && hosts.size() == 1 && !checks.has_failed_before;
  if (checks.gpu_errors.size() == hosts.size() && !can_try_another) {
    emit(Note{detail + "; it fails on every node that was tried, so the ranks start anyway",
              /*is_warning=*/true});
    return true;
  }
  for (const std::string& other : std::views::keys(checks.gpu_errors) | std::views::drop(1))
    record_lost(other);
  fail({.cause = cause::kGpu,
        .host = host,
        .detail = detail,
        .hint = "a GPU or the driver of this node may be faulty; if CUDA starts elsewhere, tell the "
                "cluster's staff",
        .blame = Blame::kNode});
  return false;
}

}  // namespace run::coordinator
