#include "supervisor/query.hpp"

#include "base/error.hpp"
#include "supervisor/lost_nodes.hpp"
#include "supervisor/requeue.hpp"

namespace run::supervisor {
namespace {

std::optional<slurm::JobState> ask_slurm(JobAccess& access, const Query& query) {
  if (!access.allocation.job_id || query.slurm == AskSlurm::kNo) return std::nullopt;
  if (query.slurm == AskSlurm::kIfEndTimeChanged && access.end_time() == query.known_end_time)
    return std::nullopt;
  return access.job_state();
}

bool can_replace(JobAccess& access, const store::History& history) {
  const BadNodes bad = find_bad_nodes(history.attempts_since_resume());
  if (bad.left_out == bad.lost) return true;
  const Strings excluded = exclusions_for(access, bad.left_out);
  return std::ranges::all_of(bad.left_out, [&](const std::string& host) { return has(excluded, host); });
}

// Asks the policy what it would do if the attempt failed now because of this node.
bool can_leave(JobAccess& access, const Rules& rules, const std::string& host, const slurm::JobState& job) {
  store::History history = access.history();
  if (history.attempts.empty()) return false;
  store::Attempt& last = history.attempts.back();
  last.fault = Fault{.cause = cause::kGpu, .host = host, .blame = Blame::kNode};
  last.outcome = store::Outcome::kFailed;
  last.uses_client = true;  // the coordinator knows that it can resume, which NFS may not show here yet
  const Answer answer{.progress = access.progress(history),
                      .can_replace = access.allocation.batch && can_replace(access, history)};
  const Decision next = decide(history, rules, situation_of(answer, job, access.allocation));
  return next.verdict.action == store::Action::kRequeue || (!next.nodes.empty() && !has(next.nodes, host));
}

void read_folder(JobAccess& access, const Rules& rules, Answer& answer) {
  answer.holds_run = access.holds_run();
  if (!answer.holds_run) return;
  answer.history = access.history();
  answer.requests = answer.history.requests;
  answer.progress = access.progress(answer.history);
  answer.expects_client = !is_resumable(answer.history, rules) && access.expects_client();
  if (answer.job && access.allocation.batch) answer.can_replace = can_replace(access, answer.history);
}

}  // namespace

Answer answer_query(JobAccess& access, const Query& query, const Rules& rules) {
  Answer answer{query};
  try {
    if (query.allows_requeue) access.update("Requeue=1");
  } catch (const Error& error) {
    answer.requeue_error = error.what();
  }
  try {
    if (!query.wants_history) answer.requests = access.requests();
    answer.job = ask_slurm(access, query);
  } catch (const Error& error) {
    answer.error = error.what();
  }
  try {
    if (query.wants_history) read_folder(access, rules, answer);
    if (!query.suspect.empty() && answer.job)
      answer.can_leave_suspect = can_leave(access, rules, query.suspect, *answer.job);
  } catch (const Error& error) {
    answer.folder_error = error.what();
  }
  answer.wall_time = access.wall_time();
  return answer;
}

Situation situation_of(const Answer& answer, const std::optional<slurm::JobState>& job,
                       const store::Allocation& allocation) {
  return {.progress = answer.progress,
          .nodes = job && job->is_running() ? hosts_in(job->nodes) : Strings(),
          .own_job = allocation.batch,
          .requeued = job && job->restarts > allocation.life,
          .can_replace = answer.can_replace,
          .expects_client = answer.expects_client,
          .shares_job = allocation.is_shared};
}

}  // namespace run::supervisor
