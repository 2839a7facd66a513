#include "slurm/sbatch.hpp"

#include <fmt/format.h>

#include <ranges>
#include <set>

#include "base/error.hpp"

namespace run::slurm {
namespace {

// sbatch retries a busy controller for about two minutes by itself.
constexpr Duration kTimeout = std::chrono::minutes(5);

// Parses "1234" or "1234;cluster". It also accepts "Submitted batch job 1234 on cluster c2", which a wrapper
// prints if it drops --parsable.
std::optional<Job> job_in(std::string_view line) {
  constexpr std::string_view kSentence = "Submitted batch job ";
  const size_t at = line.find(kSentence);
  Strings parts = split(trim(line), ';');
  if (at != std::string_view::npos) {
    const Strings words = split(trim(line.substr(at + kSentence.size())), ' ');
    parts = {words.front().substr(0, words.front().find_first_not_of("0123456789"))};
    if (words.size() >= 4 && words[1] == "on" && words[2] == "cluster") parts.push_back(words[3]);
  }
  if (parts.size() > 2 || parse_count(parts.front()).value_or(0) == 0 || contains(parts.back(), " "))
    return std::nullopt;
  return Job{parts.front(), parts.size() == 2 ? parts.back() : ""};
}

// Whether the message shows a communication failure, after which the controller may still have accepted the
// job.
bool lost_in_transit(const std::string& message) {
  return contains_any(lower(message), {"timed out", "timeout", "zero bytes", "connection reset",
                                       "broken pipe", "receive failure", "send failure", "shutdown failure",
                                       "message receive", "unexpected message", "transport endpoint"});
}

Strings variables_of(const std::string& option) {
  if (option == "time") return {"SBATCH_TIMELIMIT"};
  if (option.starts_with("mem") && option != "mem-bind")
    return {"SBATCH_MEM_PER_NODE", "SBATCH_MEM_PER_CPU", "SBATCH_MEM_PER_GPU"};
  if (option.starts_with("gpus") || option == "gres")
    return {"SBATCH_GPUS", "SBATCH_GPUS_PER_NODE", "SBATCH_GPUS_PER_TASK", "SBATCH_GRES"};
  if (option == "cpus-per-task") return {"SBATCH_CPUS_PER_TASK", "SBATCH_CPUS_PER_GPU"};
  if (option == "clusters") return {"SBATCH_CLUSTERS", "SLURM_CLUSTERS"};
  if (option.ends_with("requeue")) return {"SBATCH_REQUEUE", "SBATCH_NO_REQUEUE"};
  return {"SBATCH_" + replace_all(upper(option), "-", "_")};
}

}  // namespace

Answer read_answer(const Output& sbatch) {
  Answer answer;
  Strings rest;
  std::set<std::string> ids;
  for (const std::string& line : split(sbatch.out, '\n')) {
    if (const auto job = job_in(line)) {
      ids.insert(job->id);
      answer.job = job;
    } else if (!trim(line).empty()) {
      rest.emplace_back(trim(line));
    }
  }
  if (!trim(sbatch.err).empty()) rest.emplace_back(trim(sbatch.err));
  answer.message = join(rest, "\n");
  if (ids.size() > 1 || !sbatch.exit.ok()) answer.job.reset();
  answer.refused = ids.empty() && sbatch.exit.status != 0 && !lost_in_transit(answer.message);
  if (!answer.job && answer.message.empty()) {
    answer.message = sbatch.timed_out
                         ? "sbatch did not answer"
                         : "sbatch " + sbatch.exit.describe() + " and did not print exactly one job id";
  }
  return answer;
}

bool is_unreachable(const Answer& answer) {
  return lost_in_transit(answer.message) ||
         contains_any(answer.message, {"Unable to contact", "configuration source", "slurm.conf"});
}

Env submission_env(Env env, const Strings& options) {
  const Strings kept{"SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"};
  // Outside a job, a SLURM_* variable is the user's or the site's setting.
  if (env.contains("SLURM_JOB_ID") || env.contains("SLURM_JOBID")) {
    std::erase_if(env, [&](const auto& entry) {
      const std::string& name = entry.first;
      const bool slurm = name.starts_with("SLURM_") || name.starts_with("SRUN_") ||
                         name.starts_with("SLURMD_") || name.starts_with("PMI_") || name.starts_with("PMIX_");
      return slurm && !has(kept, name);
    });
    for (const char* name : {"CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "GPU_DEVICE_ORDINAL"})
      env.erase(name);
  }
  // These variables would change how the run works, whatever the script says.
  for (const char* name : {"SBATCH_WAIT", "SBATCH_ARRAY_INX", "SBATCH_ERROR", "SLURM_MEM_PER_CPU",
                           "SLURM_MEM_PER_GPU", "SLURM_MEM_PER_NODE"}) {
    env.erase(name);
  }
  for (const std::string& option : options) {
    for (const std::string& name : variables_of(option)) env.erase(name);
  }
  return env;
}

Answer submit(const fs::path& script, const Env& env, int cancel_fd, Strings options) {
  options.insert(options.begin(), {"sbatch", "--parsable"});
  options.push_back(script);
  try {
    return read_answer(capture(options, env, kTimeout, cancel_fd));
  } catch (const Error& error) {
    return {.refused = true, .message = error.what()};  // sbatch never started
  }
}

Answer test_submit(const fs::path& script, const Env& env, Strings options) {
  options.insert(options.begin(), {"sbatch", "--test-only"});
  options.push_back(script);
  const Output output = capture(options, env, kControllerTimeout);
  return {.refused = !output.exit.ok(),
          .message = output.timed_out ? "sbatch timed out" : std::string(trim(output.err))};
}

bool is_over_submit_limit(const Answer& answer) {
  return answer.refused && contains_any(answer.message, {"MaxSubmit", "GrpSubmit"});
}

// Limits may come from the QOS, the account or any of its parents, so only sbatch can tell.
int64_t room_in_queue(const fs::path& script, const Env& env, int64_t wanted) {
  const auto fits = [&](int64_t size) {
    return !is_over_submit_limit(test_submit(script, env, {fmt::format("--array=0-{}", size - 1)}));
  };
  if (fits(wanted)) return wanted;
  const auto sizes = std::views::iota(1, static_cast<int>(wanted));
  return std::ranges::partition_point(sizes, fits) - sizes.begin();
}

bool finds_no_nodes(const Answer& test) {
  return contains_any(test.message,
                      {"node configuration is not available", "Node count specification invalid"});
}

}  // namespace run::slurm
