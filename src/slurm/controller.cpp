#include "slurm/controller.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <pwd.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/process.hpp"

namespace run::slurm {
namespace {

// libslurm accepts only numeric job ids, and talks only to the local cluster.
std::optional<uint32_t> number_of(const Job& job) {
  const auto number = parse_count(job.id);
  return job.cluster.empty() && number <= UINT32_MAX ? number : std::nullopt;
}

Job for_reading(const Job& job) { return job.task_number.empty() ? job : Job{job.task_number, job.cluster}; }

// In squeue's -O format, the separator follows the field. The last three fields may hold any printable text,
// so a control character separates them.
constexpr const char* kJobFields =
    "JobArrayID:|,State:|,RestartCnt:|,Requeue:|,TimeLimit:|,StartTime:|,EndTime:|,PreemptTime:|,NodeList:|,"
    "Reason:|,Command:\x1f,Comment:\x1f,STDOUT:";

Queue read_queue(const std::string& output) {
  Queue queue;
  for (const std::string& line : split(output, '\n')) {
    const Strings row = split(line, '|');
    if (row.size() < 10) continue;
    Strings texts = split(join({row.begin() + 10, row.end()}, "|"), '\x1f');
    texts.resize(3);
    queue.try_emplace(
        row[0], JobState{row[1], std::string(trim(row[9])), static_cast<int>(parse_count(row[2]).value_or(0)),
                         row[3] == "1", parse_count(row[5]),
                         row[4] == "UNLIMITED" ? std::nullopt : parse_count(row[6]), parse_count(row[7]),
                         row[8], texts[0], texts[1], texts[2], parse_slurm_time(row[4])});
  }
  return queue;
}

}  // namespace

// This lists the states that are not running, because squeue shows flags such as SIGNALING or RESIZING
// instead of RUNNING, and new versions of Slurm add more flags.
bool JobState::is_running() const {
  return is_alive() &&
         !has({"PENDING", "CONFIGURING", "COMPLETING", "STAGE_OUT", "SPECIAL_EXIT", "RESV_DEL_HOLD"}, name) &&
         !name.starts_with("REQUEUE");
}

bool JobState::is_alive() const {
  return !has({"", "COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "NODE_FAIL", "PREEMPTED", "BOOT_FAIL",
               "DEADLINE", "OUT_OF_MEMORY"},
              name);
}

Controller::Controller(Env env, int cancel_fd, Duration timeout)
    : env_(std::move(env)), cancel_fd_(cancel_fd), timeout_(timeout), library_(env_, timeout / 2, cancel_fd) {
  // With this variable, squeue fails unless all those clusters know the job, and scontrol refuses a list.
  const std::string clusters = lookup(env_, "SLURM_CLUSTERS").value_or("");
  if (clusters != "all") preferred_cluster_ = split(clusters, ',').front();
  env_.erase("SLURM_CLUSTERS");
  // A user's own filters and formats would hide jobs from us.
  std::erase_if(env_, [](const auto& entry) {
    return entry.first.starts_with("SQUEUE_") || entry.first.starts_with("SCANCEL_") ||
           entry.first.starts_with("SCONTROL_") || entry.first.starts_with("SINFO_");
  });
  env_["SLURM_TIME_FORMAT"] = "%s";
}

const std::string& Controller::own_cluster() const {
  if (own_cluster_) return *own_cluster_;
  // Reading slurm.conf, if it is there, saves a request to the controller.
  const std::string file = lookup(env_, "SLURM_CONF").value_or("/etc/slurm/slurm.conf");
  const std::string name = lower(setting_in(tail_of(file, 0, size_t{1} << 20), "ClusterName"));
  return own_cluster_.emplace(
      name.empty() ? setting_in(command({"scontrol", "show", "config"}, ""), "ClusterName") : name);
}

bool Controller::is_own(const std::string& cluster) const {
  return cluster.empty() || cluster == own_cluster();
}

std::string Controller::settings(const std::string& cluster) const {
  return command({"scontrol", "show", "config"}, or_preferred(cluster));
}

std::vector<Partition> Controller::partitions(const std::string& cluster) const {
  return read_partitions(sinfo({"-e", "-o", kPartitionFormat}, or_preferred(cluster)));
}

Accounting Controller::accounting(const std::string& cluster) const try {
  const passwd* user = getpwuid(getuid());
  const std::string name = user != nullptr ? user->pw_name : lookup(env_, "USER").value_or("");
  const std::string named = or_preferred(cluster);
  const std::string associations =
      command({"sacctmgr", "-nP", "show", "user", "name=" + name, "withassoc", kAssociationFormat}, "");
  return read_accounting(associations, command({"sacctmgr", "-nP", "show", "qos", kQosFormat}, ""),
                         named.empty() ? own_cluster() : named);
} catch (const Error&) {
  return {};
}

// Returns nothing if PrivateData hides the nodes or the partitions.
std::string Controller::sinfo(Strings options, const std::string& cluster) const try {
  options.insert(options.begin(), {"sinfo", "-h"});
  return command(options, cluster);
} catch (const Error& error) {
  if (contains(error.what(), "permission denied")) return "";
  throw;
}

std::string Controller::command(Strings argv, const std::string& cluster) const {
  // --clusters needs the accounting database, so it is passed only for other clusters.
  if (!is_own(cluster)) argv.insert(argv.begin() + 1, "--clusters=" + cluster);
  Output output = capture(argv, env_, timeout_, cancel_fd_);
  // When Slurm ends a job, its signal may reach our children too.
  if (output.exit.signal == SIGTERM) output = capture(argv, env_, timeout_, cancel_fd_);
  if (output.timed_out) throw Error(argv.front() + " did not answer in " + format_duration(timeout_));
  if (output.was_cancelled) throw Error(argv.front() + " did not answer in time");
  if (output.exit.ok()) return output.out;
  throw Error(fmt::format("{} {}: {}", argv.front(), output.exit.describe(), trim(output.err)));
}

JobState Controller::state(const Job& job) const {
  try {
    const Queue jobs = read_queue(
        command({"squeue", "-h", "-t", "all", "-j", for_reading(job).id, "-O", kJobFields}, job.cluster));
    if (const auto own = jobs.find(job.id); own != jobs.end()) return own->second;
    return jobs.empty() ? JobState() : jobs.begin()->second;
  } catch (const Error& error) {
    if (contains(error.what(), "Invalid job id")) return {};
    throw;
  }
}

Queue Controller::queue(const std::vector<uid_t>& users, const std::string& cluster) const {
  const std::string list = fmt::to_string(fmt::join(users, ","));
  return read_queue(
      command({"squeue", "-h", "-a", "-r", "-t", "all", "-u", list, "-O", kJobFields}, cluster));
}

std::optional<int64_t> Controller::end_time(const Job& job) const {
  if (const auto number = number_of(for_reading(job))) {
    // For a job without a limit, the library answers a year after its start.
    constexpr double kNever = 300 * 86400.0;
    if (const auto end = library_.end_time(*number)) {
      return static_cast<double>(*end) < epoch_seconds() + kNever ? end : std::nullopt;
    }
  }
  return state(job).end_time;
}

std::optional<Duration> Controller::grace_time(const std::string& partition, const std::string& qos) const {
  const auto seconds_in = [](const std::string& text) {
    return std::chrono::seconds(parse_count(split(text, ' ').front()).value_or(0));
  };
  const auto ends_jobs = [](const std::string& settings) {
    return contains_any(setting_in(settings, "PreemptMode"), {"REQUEUE", "CANCEL"});
  };
  const std::string cluster = settings();
  const std::string type = setting_in(cluster, "PreemptType");
  const Duration kill_wait = seconds_in(setting_in(cluster, "KillWait"));
  if (type == "preempt/qos") {
    const Qos own = accounting().qos[lower(qos)];
    return ends_jobs(cluster) && !own.preempted_by.empty() ? std::optional(own.grace_time + kill_wait)
                                                           : std::nullopt;
  }
  if (type != "preempt/partition_prio") return std::nullopt;
  const std::string own = replace_all(command({"scontrol", "show", "partition", partition}, ""), " ", "\n");
  return ends_jobs(own) ? std::optional(seconds_in(setting_in(own, "GraceTime")) + kill_wait) : std::nullopt;
}

Placement Controller::placement(const Job& job) const {
  const auto rows =
      rows_in(command({"squeue", "-h", "-t", "all", "-j", job.id, "-o", "|%D|%n|%x|%P|%f"}, job.cluster), 5);
  if (rows.empty()) throw Error("Slurm does not know job " + job.id);
  Strings lists;
  // Node features matter only if the job has a constraint.
  const char* format = rows[0][4] == "(null)" ? "|%N|%G" : "|%N|%G %f";
  for (const Strings& row : rows_in(sinfo({"-p", rows[0][3], "-o", format}, job.cluster), 2))
    lists.push_back(row[0]);
  return {static_cast<int>(parse_count(rows[0][0]).value_or(0)), rows[0][1], rows[0][2], lists};
}

void Controller::requeue(const Job& job, bool only_if_running) const {
  const auto number = number_of(job);
  if (number && library_.requeue(*number, only_if_running)) return;
  Strings argv{"scontrol", "requeue", job.id};
  if (only_if_running) argv.insert(argv.end() - 1, "Incomplete");
  command(argv, job.cluster);
}

void Controller::update(const Job& job, const std::string& setting) const {
  command({"scontrol", "update", "JobId=" + job.id, setting}, job.cluster);
}

void Controller::signal_script(const Job& job, int signal) const {
  command({"scancel", "--batch", fmt::format("--signal={}", signal), job.id}, job.cluster);
}

void Controller::cancel(const Strings& ids, const std::string& cluster) const {
  Strings argv{"scancel"};
  argv.insert(argv.end(), ids.begin(), ids.end());
  command(argv, cluster);
}

void Controller::cancel_if_pending(const Job& job) const {
  command({"scancel", "--state=PENDING", job.id}, job.cluster);
}

void Controller::signal_steps(const Job& job, int signal) const {
  const auto number = number_of(job);
  if (number && library_.kill(*number, signal)) return;
  command({"scancel", fmt::format("--signal={}", signal), job.id}, job.cluster);
}

void Controller::cancel(const Job& job) const {
  const auto number = number_of(job);
  if (!number || !library_.kill(*number, SIGKILL)) command({"scancel", job.id}, job.cluster);
}

}  // namespace run::slurm
