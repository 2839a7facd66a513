#pragma once

#include <span>

#include "base/error.hpp"
#include "config/config.hpp"
#include "store/find.hpp"
#include "supervisor/context.hpp"

// Hands the folder and the checkpoint of an earlier run on to a later one, as {after.run_dir} and
// {after.checkpoint}.
namespace run::submit {

// Throws an Error if no point of a sweep has a finite score.
store::RunFolder run_or_best_point(const store::Target& target, const Env& env);

// That run and its newest checkpoint. With sweep.rank_by = "best", it is the checkpoint with the label
// `best`, if there is one.
struct ChosenRun {
  store::RunFolder folder;
  std::optional<fs::path> checkpoint;
};
ChosenRun choose_run(const store::Target& target, const Env& env);

Error missing_checkpoint(const store::RunFolder& earlier);

// Sets after.run_dir to the first run or sweep of --after, in the configs that use it. The rest is known only
// once that has completed.
void name_earlier_run(std::span<config::Config> configs, const Strings& after, const Env& env);

// Sets the best point and the checkpoint, and fills them in. Throws an Error if there is none.
void resolve_after(std::span<config::Config> configs, const Env& env);

// Calls `resolve_after` for a job whose earlier runs have just completed, and writes its config and script
// again. Returns 0 if the run may start.
int resolve_after_at_start(const supervisor::Context& run);

}  // namespace run::submit
