#include "runs/status_query.hpp"

#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <map>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "runs/job_identity.hpp"

namespace run::runs {
namespace {

// Holds each cluster's queue, which is fetched on first use.
class Queues {
 public:
  Queues(const QueryOptions& options, const std::vector<Run*>& open)
      : controller_(options.env, options.cancel_fd, options.timeout), for_one_(open.size() == 1) {
    owners_.insert(getuid());
    for (const Run* run : open) {
      struct stat info{};
      if (stat(run->folder.events().c_str(), &info) == 0) owners_.insert(info.st_uid);
    }
  }

  slurm::JobState state(const slurm::Job& job, const Run& run) {
    const size_t task = job.id.find('_');
    const slurm::Queue& queue = ask(job.cluster, for_one_ && task == std::string::npos ? job.id : "");
    if (const auto found = queue.find(job.id); found != queue.end())
      return is_job_of(found->second, run.folder, run.history) ? found->second : slurm::JobState();
    // A task that is cancelled before it starts has no record of its own in Slurm, although its array still
    // has one.
    const std::string array = job.id.substr(0, task);
    const auto sibling = queue.lower_bound(array + "_");
    const bool knows_array =
        queue.contains(array) || (sibling != queue.end() && sibling->first.starts_with(array + "_"));
    const store::Attempt* attempt = run.history.current_attempt();
    const bool was_waiting = attempt == nullptr
                                 ? run.history.next_launch() > 1 || !is_file(run.folder.job_log())
                                 : attempt->verdict.has_value();
    return {.name = task != std::string::npos && knows_array && was_waiting ? "CANCELLED" : ""};
  }

  const slurm::Queue& ask(const std::string& cluster, const std::string& only_job = "") {
    if (const auto known = queues_.find(cluster); known != queues_.end()) return known->second;
    if (const auto failure = failures_.find(cluster); failure != failures_.end())
      throw Error(failure->second);
    try {
      if (!cluster.empty() && controller_.is_own(cluster)) return ask("", only_job);
      slurm::Queue queue = only_job.empty()
                               ? controller_.queue({owners_.begin(), owners_.end()}, cluster)
                               : slurm::Queue{{only_job, controller_.state({only_job, cluster})}};
      return queues_.emplace(cluster, std::move(queue)).first->second;
    } catch (const Error& error) {
      failures_.emplace(cluster, error.what());
      throw;
    }
  }

 private:
  slurm::Controller controller_;
  bool for_one_;
  std::set<uid_t> owners_;
  std::map<std::string, slurm::Queue> queues_;
  std::map<std::string, std::string> failures_;
};

void check_run(Run& run, Queues& queues) {
  Probes probes{[&](const store::Process& process) { return is_running_here(process, run.folder); },
                [&](const slurm::Job& job) { return queues.state(job, run); },
                [&] { return job_of_launch(queues.ask(""), run.folder, run.history); }};
  run.status = status_of(run.history, probes);
  if (!run.status.vanished) return;
  const int launch = run.history.launch_number();
  const auto job = run.status.job;
  run.history = store::read_history(run.folder, store::Depth::kEverySave);  // the caller may need every save
  const store::Launch* now = run.history.current_launch();
  const bool has_moved_on = run.history.launch_number() != launch || (!job && now != nullptr && now->job_id);
  if (!has_moved_on && !recorded_end(run.history)) return;
  // The run's new job was submitted after Slurm gave its answer.
  probes.job_state = [](const slurm::Job&) { return slurm::JobState{.name = "PENDING"}; };
  run.status = status_of(run.history, probes);
}

}  // namespace

Runs read_runs(const std::vector<store::RunFolder>& folders, store::Depth depth, bool lenient) {
  Runs runs(folders.size());
  for_each_index(folders.size(), [&](size_t index) {
    try {
      runs[index].history = store::read_history(folders[index], depth);
      runs[index].folder = folders[index];
    } catch (const Error& error) {
      if (!lenient || folders.size() == 1) throw;
      warn("{} is left out: {}", folders[index].label(), error.what());
    }
  });
  std::erase_if(runs, [](const Run& run) { return run.folder.dir.empty(); });
  return runs;
}

void check_runs(Runs& runs, const QueryOptions& options) {
  std::vector<Run*> open;
  for (Run& run : runs) {
    if (auto ended = recorded_end(run.history)) {
      run.status = std::move(*ended);
    } else {
      open.push_back(&run);
    }
  }
  if (open.empty()) return;
  Queues queues(options, open);
  for (Run* run : open) check_run(*run, queues);
}

Runs query_status(const std::vector<store::RunFolder>& folders, const QueryOptions& options) {
  Runs runs = read_runs(folders);
  check_runs(runs, options);
  return runs;
}

Runs current_status(const std::vector<store::RunFolder>& folders, const Env& env, store::Depth depth) {
  Runs runs = read_runs(folders, depth, /*lenient=*/true);
  check_runs(runs, {env});
  for (const std::string& check_error : check_errors_of(runs))
    warn("this state comes from the run's events, and could not be confirmed: {}", check_error);
  if (runs.empty() && !folders.empty()) throw Error("none of the runs can be read");
  return runs;
}

Strings check_errors_of(const Runs& runs) {
  constexpr size_t kMost = 3;
  Strings check_errors;
  for (const Run& run : runs) {
    const std::string& check_error = run.status.check_error;
    const std::string text =
        runs.size() > 1 && !run.status.job ? run.folder.label() + ": " + check_error : check_error;
    if (!check_error.empty() && check_errors.size() < kMost && !has(check_errors, text))
      check_errors.push_back(text);
  }
  return check_errors;
}

store::State overall_state(const std::vector<store::State>& states) {
  using enum store::State;
  for (const store::State state : {kRunning, kPending, kFailed, kCancelled, kStopped}) {
    if (std::ranges::find(states, state) != states.end()) return state;
  }
  return kCompleted;
}

}  // namespace run::runs
