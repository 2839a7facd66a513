#pragma once

#include "supervisor/job_access.hpp"
#include "supervisor/policy.hpp"

// The one way in which the supervisor learns what the run folder and Slurm's controller have to say.
namespace run::supervisor {

// A query in the midst of an attempt must not hold up a stop for long.
constexpr Duration kBriefTimeout = std::chrono::seconds(4);

enum class AskSlurm : uint8_t {
  kNo,
  kIfEndTimeChanged,  // which costs the controller less; a preemption changes it too
  kBriefly,
  kPatiently,
};

struct Query {
  AskSlurm slurm = AskSlurm::kNo;
  bool wants_history = false;
  std::optional<int64_t> known_end_time;
};

struct Answer {
  Query query;
  double wall_time = 0;
  std::vector<store::Request> requests;
  std::optional<slurm::JobState> job;  // if the controller was asked for it, and answered
  std::string error;                   // why it did not answer

  // These only if the query wants the history.
  std::string folder_error;  // why it could not be read
  bool holds_run = true;
  store::History history;
  store::CheckpointProgress progress;
  bool expects_client = false;
  bool can_replace = true;  // the cluster has other nodes for those that keep failing
  std::string srun_output;  // the end of the job's log since the attempt began, which the driver adds
};

Answer answer_query(JobAccess& access, const Query& query, const Rules& rules);

// `job` is the controller's latest answer, which may be older than this one.
Situation situation_of(const Answer& answer, const std::optional<slurm::JobState>& job,
                       const store::Allocation& allocation);

}  // namespace run::supervisor
