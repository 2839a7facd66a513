#include <algorithm>

#include "base/log.hpp"
#include "config/load.hpp"
#include "doctor/checks.hpp"
#include "plan/job.hpp"
#include "plan/rank.hpp"
#include "plan/shell.hpp"
#include "slurm/controller.hpp"
#include "submit/checks.hpp"
#include "submit/enqueue.hpp"
#include "submit/new_run.hpp"
#include "templates/all_reduce.py.hpp"
#include "view/waiting.hpp"

namespace run::doctor {
namespace {

// Builds a command that runs our test program with the config's own Python, and with any wrapper before it.
Json trial_command(const config::Config& config) {
  plan::Words words;
  if (config.value("run.command").is_string()) {
    words = plan::shell_words(config.text("run.command"));
  } else {
    for (const std::string& word : config.list("run.command")) words.push_back({shell_quote(word), word});
  }
  const auto python = std::ranges::find_if(words, plan::is_python, &plan::Word::text);
  return (python != words.end() ? plan::shell_text({words.begin(), python + 1}) : "python3") +
         R"( "$RUN_DIR/bin/all_reduce.py")";
}

config::Config trial_config(const config::Config& config) {
  using namespace std::chrono_literals;
  Json values{{"run.name", "doctor"},      {"run.snapshot", false},     {"resources.spare_nodes", 0},
              {"recovery.restart", false}, {"notify.command", nullptr}, {"recovery.checkpoint_glob", nullptr},
              {"train.weights", nullptr},  {"env.RUN_ALL_REDUCE", "1"}, {"recovery.resume_args", nullptr}};
  if (!plan::has_own_option(config, "time") && config.limit("resources.time").value_or(1h) > 10min)
    values["resources.time"] = "10m";
  for (const std::string table : {"metrics", "evaluate"}) {
    for (const std::string& name : config.names_in(table))
      values[fmt::format("{}.{}", table, name)] = nullptr;
  }
  values["resources.min_time"] = nullptr;
  if (config.uses_recipe()) values["train.force_collectives"] = true;
  if (!config.uses_recipe()) values["run.command"] = trial_command(config);
  return config::with_seed(config::with_values(config, values));
}

Finding failed_trial(const runs::Run& run) {
  const store::Attempt* attempt = run.history.current_attempt();
  if (attempt == nullptr && run.status.state == store::State::kFailed) {
    return {
        "live", Severity::kProblem, "its first node wrote nothing to the run folder: " + run.status.reason,
        "the nodes probably do not see " + run.folder.root().string() + "; set run.root to a shared folder"};
  }
  const Fault fault = attempt != nullptr && attempt->first_cause() != nullptr
                          ? *attempt->first_cause()
                          : Fault{.detail = run.status.reason};
  const std::string said = last_lines(fault.log_tail, 1);
  const std::string hint = fault.hint.empty() ? "" : fault.hint + "; ";
  return {"live", Severity::kProblem, fault.detail + (contains(fault.detail, said) ? "" : ": " + said),
          fmt::format("{}see `run why {}`", hint, shell_quote(run.folder.label()))};
}

}  // namespace

std::optional<Finding> check_live(const config::Config& config, const submit::Invocation& invocation) {
  const Env& env = invocation.env;
  const config::Config trial = trial_config(config);
  submit::check_can_launch(trial, {}, env);
  const Signals signals = Signals::endings();
  // The folder is removed if Slurm refuses the job.
  const auto made = submit::create_run(trial, {.job = true}, invocation);
  const store::RunFolder& folder = made->folder();
  replace_file(folder.program("all_reduce.py"), templates::all_reduce_py);
  submit::LaunchRequest request{{submit::claim_first_launch(folder, trial, {}, invocation)}};
  const slurm::Answer answer =
      submit::enqueue(request, plan::without_outer_rank(env, /*new_job=*/true), signals).front().answer;
  if (!answer.refused) made->keep();
  if (!answer.job)
    return Finding{"live", Severity::kProblem, "Slurm did not take the job: " + answer.message, "try again"};
  store::remember_root(folder.root(), env);
  const store::Target target{{folder}};
  const auto ended = runs::await_end(target.runs, env, signals, {view::ProgressNotes(target)});
  if (!ended) {
    slurm::Controller(env).cancel(*answer.job);
    note("job {} is cancelled", answer.job->id);
    return std::nullopt;
  }
  constexpr std::string_view kVerdict = "all-reduce: ";
  const std::string log = tail_of(folder.rank_log(0));
  const size_t at = log.rfind(kVerdict);
  if (ended->front().status.state != store::State::kCompleted) return failed_trial(ended->front());
  if (at == std::string::npos)
    return Finding{"live", Severity::kProblem, "the job completed, but did no all-reduce",
                   "see `run logs " + folder.label() + "`"};
  made->keep(false);
  return Finding{"live", Severity::kOk,
                 fmt::format("on {}, {}", count_of(trial.integer("resources.nodes"), "node"),
                             split(log.substr(at + kVerdict.size()), '\n').front())};
}

}  // namespace run::doctor
