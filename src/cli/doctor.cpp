#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "cli/checks.hpp"
#include "cli/commands.hpp"
#include "cli/new_run.hpp"
#include "cli/program_arguments.hpp"
#include "cli/program_checks.hpp"
#include "plan/doubts.hpp"
#include "plan/job.hpp"
#include "slurm/controller.hpp"
#include "view/terminal.hpp"

namespace run::cli {
namespace {

using advise::Severity;

struct DoctorOptions {
  std::string file;
  Strings overrides;
  bool live = false;
  bool json = false;
};

// Prints each finding as it comes, and once.
class Findings {
 public:
  Findings(bool json, const Env& env) : json_(json), style_(view::Style::of(STDOUT_FILENO, env)) {}

  int problems() const { return problems_; }

  void add(const advise::Finding& finding) {
    constexpr std::array kNames{"ok", "warning", "problem"};
    constexpr std::array kInks{view::Ink::kGreen, view::Ink::kYellow, view::Ink::kRed};
    constexpr size_t kIndent = 20;
    const auto level = static_cast<size_t>(finding.severity);
    const std::string id = finding.check + (finding.severity == Severity::kOk ? "" : finding.detail);
    if (has(seen_, id)) return;
    seen_.push_back(id);
    problems_ += finding.severity == Severity::kProblem ? 1 : 0;
    if (json_) {
      write_stdout(to_line({{"check", finding.check},
                            {"status", kNames.at(level)},
                            {"detail", finding.detail},
                            {"remedy", finding.remedy.empty() ? Json() : Json(finding.remedy)}}) +
                   "\n");
      return;
    }
    Strings lines;
    for (const std::string& text :
         {finding.detail, finding.remedy.empty() ? "" : "hint: " + finding.remedy}) {
      if (!text.empty())
        std::ranges::move(view::wrap(view::one_line(text),
                                     std::max(style_.width.value_or(SIZE_MAX), 2 * kIndent) - kIndent),
                          std::back_inserter(lines));
    }
    write_stdout(fmt::format("{}{:<11}{}\n",
                             style_.paint(fmt::format("{:<9}", kNames.at(level)), kInks.at(level)),
                             finding.check, join(lines, "\n" + std::string(kIndent, ' '))));
  }

  // Returns false, having added the problem, if the work throws.
  bool attempt(const char* check, const std::function<void()>& work, const std::string& remedy = "") {
    try {
      work();
      return true;
    } catch (const Error& error) {
      add({check, Severity::kProblem, error.what(), error.hint().empty() ? remedy : error.hint()});
      return false;
    }
  }

 private:
  bool json_;
  view::Style style_;
  Strings seen_;
  int problems_ = 0;
};

struct Checked {
  std::vector<config::Config> configs;  // of a sweep, a point for each different request to Slurm
  int64_t points = 0;
};

// The result is empty if the config is wrong.
Checked check_file(const DoctorOptions& options, Findings& findings, const Invocation& invocation) {
  const Env& env = invocation.env;
  std::vector<config::Config> configs;
  int64_t points = 0;
  std::vector<plan::Options> requests;
  findings.attempt("config", [&] {
    const config::Sweep sweep = load_with_arguments(options.file, options.overrides, invocation);
    points = std::ssize(sweep.points);
    for (const config::Config& config : sweep.points) check_config(config, world_size(config, {}));
    findings.add(
        {"config", Severity::kOk,
         options.file +
             (sweep.keys.empty() ? "" : ", a sweep of " + count_of(std::ssize(sweep.points), "point"))});
    for (const config::Config& config : sweep.points) {
      for (const std::string& doubt : plan::doubts(config))
        findings.add({"config", Severity::kWarning, doubt});
      findings.attempt("inputs", [&] { check_surroundings(config, env); });
      findings.add(check_command(config, env));
      const plan::Options request = plan::plan_job(config, {}).sbatch;
      if (std::ranges::find(requests, request) != requests.end()) continue;
      requests.push_back(request);
      configs.push_back(config);
    }
    for (const std::string& warning : check_program(sweep, env))
      findings.add({"config", Severity::kWarning, warning});
    findings.add(check_resumes(configs.front()));
    findings.add(check_root(configs.front()));
  });
  return {configs, points};
}

void check_cluster(const Checked& checked, Findings& findings, const Env& env) {
  const std::vector<config::Config>& configs = checked.configs;
  if (!find_program("sbatch", env))
    return findings.add({"Slurm", Severity::kProblem, "there is no sbatch on PATH",
                         "go to a login node, or load Slurm's module; `run submit --local` needs none"});
  const std::string cluster =
      configs.empty() ? "" : plan::own_option(configs.front(), "clusters").value_or("");
  std::vector<slurm::Partition> partitions;
  const auto ask = [&] {
    partitions = slurm::Controller(env, -1, std::chrono::seconds(10)).partitions(cluster);
  };
  if (!findings.attempt("Slurm", ask, "its controller may be down; try again later")) return;
  findings.add({"Slurm", Severity::kOk, "it answers, with " + count_of(std::ssize(partitions), "partition")});
  findings.add(check_libslurm(env));
  for (const config::Config& config : configs) {
    const int before = findings.problems();
    for (const advise::Finding& finding :
         advise::check_fit(config, advise::partition_of(config, env), partitions))
      findings.add(finding);
    // It takes some jobs that it will never start.
    const advise::Finding verdict = check_with_sbatch(config, env);
    if (verdict.severity != Severity::kOk || findings.problems() == before) findings.add(verdict);
  }
  if (configs.empty() || checked.points < 2) return;
  if (const auto finding = check_queue_limit(configs.front(), checked.points, env)) findings.add(*finding);
}

int examine(DoctorOptions options, const Invocation& invocation) {
  if (contains(options.file, "=") && !is_file(options.file))
    options.overrides.insert(options.overrides.begin(), std::exchange(options.file, ""));
  if (options.file.empty() && is_file("config.toml")) options.file = "config.toml";
  if (options.file.empty() && (options.live || !options.overrides.empty()))
    throw UsageError("there is no config.toml here to check",
                     "name the config, or write one with `run init`");
  Findings findings(options.json, invocation.env);
  const Checked checked = options.file.empty() ? Checked() : check_file(options, findings, invocation);
  check_cluster(checked, findings, invocation.env);
  if (options.file.empty()) note("that is the cluster alone; `run doctor CONFIG` checks a config against it");
  if (options.live && findings.problems() > 0)
    note("no job was tried, since it would meet the same problems");
  if (options.live && findings.problems() == 0) {
    const auto finding = check_live(checked.configs.front(), invocation);
    if (!finding) return kExitInterrupted;
    findings.add(*finding);
  }
  return findings.problems() == 0 ? 0 : kExitFailed;
}

}  // namespace

Subcommand add_doctor(CLI::App& app) {
  const auto options = std::make_shared<DoctorOptions>();
  CLI::App* parser =
      app.add_subcommand("doctor", "Check a config against this cluster, and say how to mend each problem");
  parser->add_option("config", options->file, "The run's TOML file. Default: config.toml, if there is one")
      ->type_name("FILE");
  add_overrides(*parser, options->overrides);
  parser->add_flag("--live", options->live,
                   "Also run a short job in which the ranks meet and do an all-reduce");
  parser->add_flag("--json", options->json, "Print a line of JSON for each check");
  add_examples(*parser, {"run doctor gpt.toml", "run doctor gpt.toml --live resources.nodes=2"});
  return {parser, [options](const Invocation& invocation) { return examine(*options, invocation); }};
}

}  // namespace run::cli
