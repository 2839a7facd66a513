// The coordinator's part in checkpoints. It makes the ranks agree on a step to save at, and has a save
// committed once all have finished it. It reads no checkpoint's data: the workers do that, side by side.

#include <fmt/format.h>

#include "coordinator/machine.hpp"

namespace run::coordinator {

void Machine::on(Member& member, const protocol::AskLatest& /*question*/) {
  if (attempt_.latest) return emit(Send{member.id, *attempt_.latest});
  if (!member.is_in_attempt || is<Closing, Idle>() || std::exchange(attempt_.has_asked_for_latest, true))
    return;
  ++attempt_.disk_calls;
  emit(FindLatest{});
}

void Machine::on(const LatestFound& event) {
  --attempt_.disk_calls;
  emit(Broadcast{attempt_.latest.emplace(event.latest)});
}

void Machine::on(Member& member, const protocol::Saved& saved) {
  if (is<Closing, Idle>()) return;
  hash_shares_.note_writer(member.id, saved.large_files);
  if (const auto save = attempt_.saves.add(saved)) {
    ++attempt_.disk_calls;
    emit(Commit{*save});
  } else if (const auto deadlock = attempt_.saves.find_deadlock()) {
    fail(*deadlock);
  }
}

void Machine::on(const CommitDone& event) {
  --attempt_.disk_calls;
  if (attempt_.latest && event.latest.step) attempt_.latest = event.latest;
  emit(Broadcast{protocol::Committed{event.id.step, event.id.repeat}});
  if (event.latest.step) note_save_time(event.time);
  attempt_.barrier.note_commit(now_);
}

void Machine::note_save_time(const checkpoint::SaveTime& time) {
  const Storage& storage = attempt_.storage;
  const bool has_stalled =
      storage.reported_dir || (storage.last_stall && now_ - storage.last_stall_ended_at < time.total);
  if (has_stalled) return;  // such a save says nothing about the next
  tell_supervisor(protocol::SaveTook{time.total.count()});
  if (auto& rule = attempt_.auto_interval) {
    rule->add(time);
    attempt_.barrier.set_interval(rule->interval(now_ - attempt_.started_at.value_or(now_)));
  }
}

void Machine::on(const HashesNeeded& event) {
  std::vector<ConnectionId> workers;
  for (const Member& member : members_.all()) workers.push_back(member.id);
  for (auto& [worker, share] : hash_shares_.share_out(event.request, workers))
    emit(Send{worker, std::move(share)});
  give_hashes_if_complete();
}

void Machine::on(Member& /*member*/, const protocol::FileHashes& hashes) {
  on(DiskWorkHasMoved{});
  hash_shares_.add(hashes);
  give_hashes_if_complete();
}

void Machine::give_hashes_if_complete() {
  if (auto result = hash_shares_.take_result()) emit(GiveHashes{std::move(*result)});
}

void Machine::advance_barrier() {
  const bool has_open_save = attempt_.disk_calls > 0 || sum_of_heartbeats().saving_step;
  if (const auto fence = attempt_.barrier.open(now_, members_.in_attempt(), has_open_save))
    emit(Broadcast{*fence});
}

void Machine::on(Member& member, const protocol::Passed& passed) {
  // recovery.stop_timeout starts again while a save holds back the stop signal.
  if (passed.saving && is<Stopping>()) enter(Stopping{}, settings_.timing.stop);
  take_barrier_answer(member.id, passed);
}

void Machine::take_barrier_answer(ConnectionId id, const protocol::Passed& passed) {
  const auto result = attempt_.barrier.add(now_, id, passed);
  if (!result) return;
  if (result->rank_without_steps) {
    emit(
        Note{fmt::format("rank {} never calls step, though others do; so the ranks cannot stop together, and "
                         "get recovery.stop_signal instead",
                         *result->rank_without_steps),
             /*is_warning=*/true});
  }
  emit(Broadcast{result->decision});
}

}  // namespace run::coordinator
