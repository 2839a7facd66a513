#include "train/attempt.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "config/toml.hpp"
#include "config/training.hpp"
#include "store/find.hpp"
#include "store/git.hpp"
#include "store/programs.hpp"
#include "store/run_info.hpp"
#include "store/snapshot.hpp"
#include "train/exchange.hpp"

namespace run::train {
namespace {

store::RunFolder create_folder(const config::Config& config, const Strings& argv, const Env& env) {
  store::NewRun run(config.text("run.root"), config.text("run.name"));
  store::RunInfo info = store::RunInfo::now(config.text("run.name"), argv);
  info.git =
      store::git_state(info.cwd, store::runs_to_skip(config.text("run.root"), info.name, info.cwd), env);
  replace_file(run.folder().config(), config::to_toml(config));
  // A copy of this program is kept, so that `run resume` continues with the same one.
  if (config.uses_recipe()) store::keep_program(run.folder(), "/proc/self/exe", "run-train", run.previous());
  store::write_info(run.folder(), info);
  run.keep();
  store::remember_root(config.text("run.root"), env);
  return run.folder();
}

// A rank cannot ask Slurm, so this check is weak. If an earlier attempt is still alive elsewhere, the new one
// supersedes it.
void check_not_running(const store::RunFolder& folder, const store::History& history) {
  if (history.attempts.empty() || history.attempts.back().outcome) return;
  const store::Process& process = history.attempts.back().process;
  if (process.host != host_name())
    warn("the last attempt, on {}, recorded no end; if it still runs, it will now stop", process.host);
  if (!process.runs_here()) return;
  throw Error(fmt::format("{} is in use: process {} is running it", folder.label(), process.pid),
              "wait for it, or end it");
}

}  // namespace

Request read_request(const Strings& argv, const layout::Layout& place, const Env& env) {
  if (const auto dir = lookup(env, "RUN_DIR"); dir && lookup(env, "RUN_ATTEMPT")) {
    const store::RunFolder folder{*dir};
    return {config::with_training_defaults(config::load_in_rank(folder.config(), env)), folder, true};
  }
  const std::string program = fs::path(argv.at(0)).filename();
  if (argv.size() < 2 || argv[1].starts_with('-')) {
    throw UsageError(
        fmt::format("usage: {0} CONFIG [KEY=VALUE ...], or {0} DIR to continue a run", program),
        "it is one rank; start it alone, under torchrun, mpirun or srun, or with `run submit CONFIG`");
  }
  const Strings overrides(argv.begin() + 2, argv.end());
  std::optional<store::RunFolder> folder;
  if (is_dir(argv[1])) {
    folder = {fs::canonical(argv[1])};
    store::read_info(*folder);
    store::check_owned(*folder);
    if (!overrides.empty())
      throw UsageError("a run folder's config is frozen", "change it with `run resume DIR KEY=VALUE`");
  }
  const config::Config config = config::with_training_defaults(
      folder ? config::load_in_rank(folder->config(), env) : config::load(argv[1], overrides, env));
  config::check_rules(config, place.world_size);
  config::check_required_env(config, env);
  config::check_inputs(config);
  if (!folder) config::check_first_weights(config);
  const auto mismatch = config::check_started_ranks(config, place.world_size);
  if (mismatch && place.rank == 0) warn("{}", *mismatch);
  if (place.rank == 0 && !(config.names_in("setup").empty() && config.names_in("env").empty())) {
    warn("[setup] and [env] are not applied, since run did not start this program");
  }
  return {config, folder, false};
}

Attempt::Attempt(const Request& request, const Strings& argv, const layout::Layout& place, const Group& world,
                 c10d::Store* lasting, const Env& env)
    : seed_(request.config.integer("train.seed")) {
  if (request.under_worker && request.folder) {
    folder_ = *request.folder;
    number_ = static_cast<int>(parse_count(lookup(env, "RUN_ATTEMPT").value_or("")).value_or(0));
  } else {
    if (place.rank == 0) begin(request, argv, place, lasting, env);
    folder_ = {broadcast_text(world, folder_.dir)};
    number_ = static_cast<int>(max_over(world, {number_}).front());
  }
  if (seed_ != config::kDrawSeed) return;
  if (place.rank == 0)
    seed_ = config::load_in_rank(folder_.config(), env).find<int64_t>("train.seed").value_or(seed_);
  seed_ = max_over(world, {seed_}).front();
  if (seed_ < 0)
    throw UsageError(folder_.config().string() + " holds no seed", "set train.seed there to 0 or more");
}

void Attempt::begin(const Request& request, const Strings& argv, const layout::Layout& place,
                    c10d::Store* lasting, const Env& env) {
  const std::string key = "run/folder";
  if (request.folder) {
    folder_ = *request.folder;
  } else if (lasting != nullptr && lasting->check({key})) {
    folder_ = {lasting->get_to_str(key)};
  } else {
    folder_ = create_folder(config::with_seed(config::with_shape(request.config, place.shape())), argv, env);
  }
  const store::History history = store::read_history(folder_);
  check_not_running(folder_, history);
  log_ = store::AttemptLog::claim(folder_, history,
                                  {place.job_id, lookup(env, "SLURM_CLUSTER_NAME").value_or("")});
  if (!log_) throw Error(folder_.label() + " is in use: another attempt has just begun");
  number_ = log_->number();
  note("the run folder is {}", folder_.dir.string());
  if (lasting != nullptr) lasting->set(key, folder_.dir.string());
}

void Attempt::end(store::Outcome outcome, const std::string& detail) {
  if (log_) log_->add(store::event::ended(outcome, detail));
}

}  // namespace run::train
