#include "doctor/check_all.hpp"

#include <algorithm>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "doctor/checks.hpp"
#include "plan/config_warnings.hpp"
#include "plan/job.hpp"
#include "slurm/controller.hpp"
#include "submit/checks.hpp"
#include "submit/program_arguments.hpp"

namespace run::doctor {

namespace {

// Shows each finding unless it is a duplicate, and counts the problems.
class FindingSink {
 public:
  explicit FindingSink(ShowFinding show) : show_(std::move(show)) {}

  int problems() const { return problems_; }

  void add(const Finding& finding) {
    const std::string id =
        finding.check + (finding.severity == Severity::kOk && finding.check != "start" ? "" : finding.detail);
    if (!seen_.insert(id).second) return;
    problems_ += finding.severity == Severity::kProblem ? 1 : 0;
    show_(finding);
  }
  void add_all(const submit::Findings& findings) {
    for (const Finding& finding : findings) add(finding);
  }

 private:
  ShowFinding show_;
  std::set<std::string> seen_;
  int problems_ = 0;
};

// If the work throws, this adds the error to the findings and returns false.
bool passes(FindingSink& findings, const char* check, const std::function<void()>& work,
            const std::string& remedy = "") {
  try {
    work();
    return true;
  } catch (const Error& error) {
    findings.add({check, Severity::kProblem, error.what(), error.hint().empty() ? remedy : error.hint()});
    return false;
  }
}

struct Checked {
  std::vector<config::Config> configs;  // for a sweep, one point for each distinct request to Slurm
  int64_t points = 0;
  int64_t pack = 1;
};

// The result is empty if the config is wrong.
Checked check_config_file(const std::string& file, const Strings& overrides, FindingSink& findings,
                          const submit::Invocation& invocation) {
  const Env& env = invocation.env;
  Checked checked;
  std::vector<plan::Options> requests;
  passes(findings, "config", [&] {
    const config::Sweep sweep = submit::load_with_arguments(file, overrides, invocation);
    checked.points = std::ssize(sweep.points);
    checked.pack = sweep.rules.value("pack", 1);
    for (const config::Config& config : sweep.points)
      submit::check_config(config, submit::world_size(config, {}));
    findings.add({"config", Severity::kOk,
                  file + (sweep.keys.empty() ? "" : ", a sweep of " + count_of(checked.points, "point"))});
    for (const config::Config& config : sweep.points) {
      for (const std::string& warning : plan::config_warnings(config))
        findings.add({"config", Severity::kWarning, warning});
      passes(findings, "inputs", [&] { submit::check_surroundings(config, env); });
      findings.add(check_command(config, env));
      const plan::Options request = plan::plan_job(config, {}).sbatch;
      if (std::ranges::find(requests, request) != requests.end()) continue;
      requests.push_back(request);
      checked.configs.push_back(config);
    }
    for (const std::string& warning : submit::check_program(sweep, env))
      findings.add({"config", Severity::kWarning, warning});
    findings.add(check_resumes(checked.configs.front()));
    findings.add(check_root(checked.configs.front()));
  });
  return checked;
}

void check_cluster(const Checked& checked, FindingSink& findings, const Env& env) {
  const std::vector<config::Config>& configs = checked.configs;
  if (!find_program("sbatch", env))
    return findings.add({"Slurm", Severity::kProblem, "there is no sbatch on PATH",
                         "go to a login node, or load Slurm's module; `run submit --local` needs none"});
  const std::string cluster =
      configs.empty() ? "" : plan::own_option(configs.front(), "clusters").value_or("");
  std::vector<slurm::Partition> partitions;
  const slurm::Controller controller(env);
  const auto ask = [&] { partitions = controller.partitions(cluster); };
  if (!passes(findings, "Slurm", ask, "its controller may be down; try again later")) return;
  findings.add({"Slurm", Severity::kOk,
                partitions.empty() ? "it answers, but hides its nodes, so only sbatch can check the request"
                                   : "it answers, with " + count_of(std::ssize(partitions), "partition")});
  findings.add(check_libslurm(env));
  const slurm::Accounting accounting = controller.accounting(cluster);
  if (configs.empty() && !accounting.associations.empty())
    findings.add({"account", Severity::kOk, join(accounting.accounts(), ", ")});
  for (const config::Config& config : configs) {
    const int before = findings.problems();
    const std::string partition = submit::partition_of(config, env);
    if (!partitions.empty()) findings.add_all(submit::check_fit(config, partition, partitions));
    const auto by_default = std::ranges::find_if(partitions, &slurm::Partition::is_default);
    const bool uses_default = partition.empty() && by_default != partitions.end();
    findings.add_all(submit::check_limits(
        config, uses_default ? by_default->name : split(partition, ',').front(), accounting, env));
    // sbatch accepts some jobs that can never start, so its approval is left out after a problem.
    const Finding verdict = check_with_sbatch(config, env);
    if (verdict.severity != Severity::kOk || findings.problems() == before) findings.add(verdict);
    if (verdict.severity == Severity::kOk) findings.add_all(estimate_starts(config, env));
  }
  const int64_t jobs = (checked.points + checked.pack - 1) / checked.pack;
  if (configs.empty() || jobs < 2) return;
  if (const auto finding = check_queue_limit(configs.front(), jobs, env)) findings.add(*finding);
}

}  // namespace

int check_all(const std::string& file, const Strings& overrides, bool live, const ShowFinding& show,
              const submit::Invocation& invocation) {
  FindingSink findings(show);
  const Checked checked = file.empty() ? Checked() : check_config_file(file, overrides, findings, invocation);
  check_cluster(checked, findings, invocation.env);
  if (file.empty()) note("only the cluster was checked; `run doctor CONFIG` checks a config against it");
  if (live && findings.problems() > 0) note("no job was tried, since it would have the same problems");
  if (live && findings.problems() == 0) {
    const auto finding = check_live(checked.configs.front(), invocation);
    if (!finding) return kExitInterrupted;
    findings.add(*finding);
  }
  return findings.problems() == 0 ? 0 : kExitFailed;
}

}  // namespace run::doctor
