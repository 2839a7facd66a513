#include "submit/evaluate.hpp"

#include <unistd.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/manifest.hpp"
#include "config/after.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/toml.hpp"
#include "runs/checkpoints.hpp"
#include "store/evaluations.hpp"
#include "store/programs.hpp"
#include "submit/checks.hpp"
#include "submit/earlier_run.hpp"
#include "view/summary.hpp"

namespace run::submit {
namespace {

config::Config with_swept_values(const config::Config& evaluation, const config::Config& training,
                                 const Strings& swept_keys) {
  Json values = Json::object();
  for (const std::string& key : swept_keys) {
    if (has({"params", "model", "data"}, config::table_of(key)) && training.has(key) &&
        config::find_key(key, evaluation.uses_recipe()) != nullptr)
      values[key] = training.value(key);
  }
  return config::with_values(evaluation, values);
}

void keep_newest_checkpoint(const runs::Run& run) {
  const runs::NewestCheckpoint newest = runs::newest_checkpoint(run.folder, run.history);
  if (!newest.error.empty()) throw Error(newest.error);
  const auto path = newest.path ? std::optional(run.folder.dir / *newest.path) : std::nullopt;
  const int64_t step = newest.step ? *newest.step : view::summarise({run}, {}).front().step.value_or(0);
  double saved = newest.file_time.value_or(run.history.launch_time());
  if (path && newest.step) saved = checkpoint::read_manifest(*path).value_or(checkpoint::Manifest{}).time;
  const auto last = store::newest_evaluation(run.folder);
  if (!last || last->step != step || last->saved != saved)
    store::add_evaluation(run.folder, step, path, saved,
                          newest.step ? CopyMode::kHardLinks : CopyMode::kBytes);
}

config::Config config_for(const store::Evaluation& evaluation, const store::RunFolder& evaluated,
                          const Env& env) {
  const store::RunFolder source{evaluated.evaluation_template()};
  const config::Config config = with_swept_values(config::load_frozen(source.config(), {}, env),
                                                  config::load_frozen(evaluated.config(), {}, env),
                                                  store::sweep_of(evaluated).value_or(store::Sweep{}).keys);
  Json after{{config::kAfterRunDir, evaluated.dir}};
  if (!evaluation.checkpoint.empty()) {
    after[config::kAfterCheckpoint] = evaluation.dir / evaluation.checkpoint;
  } else if (config::uses_placeholder(config, config::kAfterCheckpoint)) {
    throw missing_checkpoint(evaluated);
  }
  return config::with_seed(config::with_after_filled_in(config::with_values(config, after)));
}

int submit_evaluation(const store::Evaluation& evaluation, const store::RunFolder& evaluated,
                      const LaunchOptions& options, const Invocation& invocation) {
  const store::RunFolder source{evaluated.evaluation_template()};
  const config::Config config = config_for(evaluation, evaluated, invocation.env);
  check_can_launch(config, options, invocation.env);
  store::RunInfo info = store::read_info(source);
  std::tie(info.created, info.argv) = std::pair(epoch_seconds(), invocation.argv);
  info.parent = {evaluated.dir, store::read_info(evaluated).run_id, evaluation.checkpoint, evaluation.step,
                 parse_count(evaluation.dir.filename().native())};
  const Signals signals = Signals::endings();
  store::NewRun made(config.text("run.root"), config.text("run.name"));
  const store::RunFolder& folder = made.folder();
  if (!config.uses_recipe()) store::keep_client(folder, source);
  clone_folder(source, info, folder, config, {.job = !options.local});
  LaunchRequest request{.runs = {claim_first_launch(folder, config, options, invocation)},
                        .options = options};
  if (symlink(folder.dir.c_str(), evaluation.run_link().c_str()) != 0) {
    if (errno == EEXIST) return 0;  // another process has just submitted it
    throw_errno("cannot create " + evaluation.run_link().string());
  }
  bool is_committed = false;
  request.committed = [&](const auto& /*refused*/) {
    made.keep();
    is_committed = true;
    note("{} evaluates step {} of {}", folder.label(), evaluation.step, evaluated.label());
  };
  try {
    return launch(request, invocation.env, signals);
  } catch (...) {
    if (!is_committed) unlink(evaluation.run_link().c_str());
    throw;
  }
}

}  // namespace

config::Config evaluation_config(const config::Config& training, const Strings& swept_keys, const Env& env) {
  const std::string file = training.text("evaluate.config");
  if (!is_file(file))
    training.reject("evaluate.config", "evaluate.config: there is no file " + file,
                    "name a TOML file; a relative path in a config starts at the config's folder");
  config::Config config = with_swept_values(config::load_evaluation(file, env), training, swept_keys);
  Json values = Json::object();
  if (!config.is_written("run.root")) values["run.root"] = training.value("run.root");
  // With the training's name, the evaluations would be taken for its newest runs.
  if (config.value("run.name") == training.value("run.name"))
    values["run.name"] = config.text("run.name") + "-eval";
  config = config::with_values(config, values);
  check_config(config, world_size(config, {}));
  check_surroundings(config, env, /*skip_inputs=*/true);
  return config;
}

void prepare_evaluations(const store::RunFolder& folder, const config::Config& training,
                         const Strings& swept_keys, const RunOptions& run_options,
                         const Invocation& invocation) {
  const config::Config config = evaluation_config(training, swept_keys, invocation.env);
  if (!config::uses_earlier_run(config)) {
    warn(
        "{} has neither {{after.checkpoint}} nor {{after.run_dir}}, so it may not find what it is to "
        "evaluate",
        config.file());
  }
  fill_folder(folder, config, std::nullopt, {.job = run_options.job}, invocation);
}

int evaluate_run(const store::RunFolder& folder, bool with_newest, const LaunchOptions& options,
                 const Invocation& invocation) {
  store::check_owned(folder);
  if (!is_dir(folder.evaluation_template())) {
    throw UsageError(
        folder.label() + " has no evaluate.config",
        "to evaluate it once: run submit EVALUATION.toml --after " + shell_quote(folder.label()));
  }
  runs::Run run{folder, store::read_history(folder)};
  run.status = runs::recorded_end(run.history).value_or(runs::Status{});
  if (with_newest || run.status.state == store::State::kCompleted) keep_newest_checkpoint(run);
  std::vector<store::Evaluation> due = store::list_evaluations(folder);
  std::erase_if(due, std::mem_fn(&store::Evaluation::is_submitted));
  if (due.empty() && !with_newest && !options.is_quiet)
    note("no evaluation of {} is due; --newest evaluates its newest checkpoint", folder.label());
  int status = 0;
  for (size_t i = 0; i < due.size() && status != kExitInterrupted; ++i)
    status = std::max(status, submit_evaluation(due[i], folder, options, invocation));
  return status;
}

}  // namespace run::submit
