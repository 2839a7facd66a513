#include "cli/launch.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/foreground.hpp"
#include "cli/here.hpp"
#include "cli/new_run.hpp"
#include "cli/waiting.hpp"
#include "plan/job.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "protocol/auth.hpp"
#include "slurm/controller.hpp"
#include "slurm/sbatch.hpp"
#include "store/find.hpp"

namespace run::cli {
namespace {

void announce(const store::RunFolder& folder, const std::optional<slurm::Job>& job,
              const LaunchOptions& options) {
  const Json line{{"run_dir", folder.dir.string()}, {"job_id", job ? Json(job->id) : Json(nullptr)}};
  write_stdout((options.json ? to_line(line) : folder.dir.string()) + "\n");
}

slurm::Answer ask_slurm(const store::RunFolder& folder, const config::Config& config, const Env& env,
                        const Signals& signals) {
  Strings options;
  for (const plan::Option& option : plan::plan_job(config, {}).sbatch) options.push_back(option.name);
  slurm::Answer answer = slurm::submit(folder.script(), slurm::submission_env(env, options), signals.fd());
  if (answer.job || answer.refused) return answer;
  try {
    answer.job = slurm::Controller(env, signals.fd()).find_job(folder.script());
  } catch (const Error&) {
    answer.job.reset();  // it stays unclear
  }
  return answer;
}

}  // namespace

int64_t world_size(const config::Config& config, const LaunchOptions& options) {
  return (options.local ? 1 : config.integer("resources.nodes")) * config.ranks_per_node();
}

void check_can_launch(const config::Config& config, const LaunchOptions& options, const Env& env) {
  if (config.has("launch.node_rank")) {
    config.reject("launch.node_rank", "launch.node_rank is for machines that you start by hand",
                  "on each of them: run worker CONFIG|DIR launch.node_rank=N");
  }
  check_surroundings(config, env);
  if (options.local) return;
  if (options.here) check_allocation(config, env);
  if (!options.here && !find_program("sbatch", env)) {
    throw UsageError("there is no sbatch on PATH, so nothing was submitted",
                     "add --local to run on this machine, or --here inside an allocation; submit --dry-run "
                     "shows the job script");
  }
  const std::string master =
      config.find<std::string>("launch.master_addr")
          .value_or(lookup(plan::without_outer_rank(env, !options.here), "MASTER_ADDR").value_or(""));
  if (config.integer("resources.nodes") > 1 &&
      (master == "localhost" || master == "::1" || master.starts_with("127."))) {
    throw UsageError("the master's address is " + master + ", which other nodes cannot reach",
                     "unset MASTER_ADDR and launch.master_addr: run finds the master");
  }
  // Here, so that the workers do not race to create it on a shared home.
  if (world_size(config, options) > 1) protocol::load_key(env);
}

int launch(const store::RunFolder& folder, const config::Config& config, store::LaunchLog& log,
           const LaunchOptions& options, const Env& env, const Signals& signals,
           const std::function<void()>& committed) {
  const Env clean = plan::without_outer_rank(env, !options.in_foreground());
  const auto commit = [&](const std::optional<slurm::Job>& job) {
    committed();
    if (store::run_number(folder.dir.filename()))
      store::remember_root(folder.dir.parent_path().parent_path(), env);
    announce(folder, job, options);
  };
  if (options.local) {
    commit(std::nullopt);
    if (config.integer("resources.nodes") > 1)
      note("--local runs the ranks of one node, not of {}", config.integer("resources.nodes"));
    return run_in_foreground(folder, {"bash", "-c", plan::render_local_script(config, folder.dir)}, clean);
  }
  if (options.here) {
    const slurm::Job job{layout::job_id(env).value_or("")};
    log.submitted(job.id, "");
    commit(job);
    return run_in_foreground(folder, {"bash", folder.script()}, allocation_env(clean));
  }

  const slurm::Answer answer = ask_slurm(folder, config, clean, signals);
  if (answer.refused) {
    log.refused(answer.message);
    throw Error("Slurm refused the job:\n  " + replace_all(answer.message, "\n", "\n  "),
                slurm::is_unreachable(answer)
                    ? "this machine does not reach a Slurm controller; try again, or add --local to run here"
                    : "change [resources] or [slurm] in the config; submit --dry-run shows what it asks for");
  }
  if (!answer.job) {
    log.unclear(answer.message);
    commit(std::nullopt);
    report(Error("it is unclear whether Slurm took the job, so its folder stays:\n  " + answer.message,
                 "when Slurm answers again, `run resume " + shell_quote(folder.dir.string()) +
                     "` submits it unless it is in the queue"));
    return signals.next() ? kExitInterrupted : kExitFailed;
  }
  log.submitted(answer.job->id, answer.job->cluster);
  commit(answer.job);
  if (!answer.message.empty()) write_stderr(answer.message + "\n");
  note("submitted {} as job {}; its output goes to {}", folder.label(), answer.job->id,
       folder.rank_log(0).string());
  return options.wait ? wait_for_run(folder, env, signals) : 0;
}

}  // namespace run::cli
