#include "runs/job_identity.hpp"

#include <fmt/format.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/process_tree.hpp"
#include "plan/job.hpp"
#include "store/identity.hpp"
#include "store/sweep.hpp"

namespace run::runs {
namespace {

// Reads the run's id from the job's comment. There is none if the user or the site set their own comment, or
// if an older release submitted the job.
std::optional<std::string> run_id_of(const slurm::JobState& job) {
  const size_t at = job.comment.find(plan::kIdComment);
  if (at == std::string::npos) return std::nullopt;
  const std::string rest = job.comment.substr(at + plan::kIdComment.size());
  return rest.substr(0, rest.find_first_not_of("0123456789abcdef"));
}

bool may_have_id(const store::RunFolder& folder, const std::string& run_id) {
  return store::find_run_id(folder).value_or(run_id) == run_id;
}

// A copy of a run folder has the same id as the original, so this compares the folder of the job's script.
bool runs_in_another_folder(const slurm::JobState& job, const store::RunFolder& folder) {
  const fs::path script = job.script;
  const bool is_array = script.filename() == store::kArrayScript;
  const store::RunFolder other{is_array
                                   ? script.parent_path().parent_path().parent_path() / folder.dir.filename()
                                   : script.parent_path()};
  std::error_code error;
  return (is_array || other.script() == script) && other.dir.is_absolute() && is_file(other.info()) &&
         !fs::equivalent(other.dir, folder.dir, error) &&
         (!run_id_of(job) || may_have_id(folder, store::find_run_id(other).value_or("")));
}

// An allocation that the user made does not carry the run's id, so it is recognised by its start time.
bool is_same_allocation(const slurm::JobState& job, const store::Attempt& attempt) {
  constexpr double kClockError = 60;  // the allowed difference between the controller's clock and a node's
  if (!job.is_alive()) return true;
  if (attempt.job_start) return job.start_time == attempt.job_start;
  const bool is_requeued = job.restarts > attempt.life;
  return is_requeued ||
         (job.is_running() && static_cast<double>(job.start_time.value_or(0)) < attempt.time + kClockError);
}

// A site's wrapper around sbatch may submit a copy of the script, so the path of the job's log is checked
// too.
bool is_script_of(const slurm::JobState& job, const store::RunFolder& folder) {
  const store::RunFolder named{fs::path(job.script).parent_path()};
  std::error_code error;
  const bool has_moved =
      named.script() == job.script && named.job_log() == job.output && !fs::exists(named.script(), error);
  return has_moved || fs::equivalent(job.script, folder.script(), error) || job.output == folder.job_log();
}

// Returns the id of the live job that runs this script, or for an array the array's id.
std::optional<std::string> find_job_running(const slurm::Queue& queue, const fs::path& script,
                                            const std::string& run_id) {
  for (const auto& [id, job] : queue) {
    if (job.is_alive() && job.script == script.string() && run_id_of(job).value_or(run_id) == run_id)
      return split(id, '_').front();
  }
  return std::nullopt;
}

}  // namespace

bool is_job_of(const slurm::JobState& job, const store::RunFolder& folder, const store::History& history) {
  const store::Launch* launch = history.users_launch();
  const store::Attempt* attempt = history.current_attempt();
  if (attempt != nullptr && !attempt->batch) return is_same_allocation(job, *attempt);
  if (attempt == nullptr && (launch == nullptr || launch->local)) return true;
  if (runs_in_another_folder(job, folder)) return false;
  if (const auto run_id = run_id_of(job))
    return (launch != nullptr && launch->array_id == *run_id) || may_have_id(folder, *run_id);
  const bool in_array = launch != nullptr && !launch->array_script.empty();
  return is_script_of(job, folder) ||
         (in_array && (job.script == launch->array_script ||
                       is_within(job.output, fs::path(launch->array_script).parent_path())));
}

bool is_process_of(const store::Process& process, const store::RunFolder& folder) {
  for (const auto& [file, is_written] : open_files(process.pid)) {
    std::error_code closed;
    if (file.parent_path().filename() == folder.events().filename() &&
        file.filename().native().starts_with("attempt-"))
      return fs::equivalent(file.parent_path(), folder.events(), closed);
  }
  return true;
}

std::optional<slurm::Job> find_submitted_job(const slurm::Controller& controller, const fs::path& script,
                                             const std::string& run_id, const std::string& old_job) try {
  slurm::Queue queue = controller.queue({getuid()});
  std::erase_if(queue,
                [&](const auto& job) { return job.first == old_job || job.second.name == "COMPLETING"; });
  const auto id = find_job_running(queue, script, run_id);
  return id ? std::optional(slurm::Job{*id}) : std::nullopt;
} catch (const Error&) {
  return std::nullopt;
}

std::optional<slurm::Job> job_of_launch(const slurm::Queue& queue, const store::RunFolder& folder,
                                        const store::History& history) {
  if (const auto id = find_job_running(queue, folder.script(), store::find_run_id(folder).value_or("")))
    return slurm::Job{*id};
  const store::Launch* launch = history.current_launch();
  if (launch == nullptr || launch->array_script.empty()) return std::nullopt;
  const auto array = find_job_running(queue, launch->array_script, launch->array_id);
  return array ? std::optional(slurm::Job{fmt::format("{}_{}", *array, launch->array_task)}) : std::nullopt;
}

}  // namespace run::runs
