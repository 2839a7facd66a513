#pragma once

#include <span>

#include "config/config.hpp"
#include "store/find.hpp"
#include "supervisor/context.hpp"

// Hands the folder and the checkpoint of an earlier run on to a later one, as {after.run_dir} and
// {after.checkpoint}.
namespace run::submit {

// The run that stands for a target: itself, or a sweep's best point. With sweep.rank_by = "best", that point
// stands for its checkpoint with the label `best`, if it has one.
struct ChosenRun {
  store::RunFolder folder;
  std::optional<fs::path> checkpoint;
};
ChosenRun choose_run(const store::Target& target, const Env& env);

// Sets after.run_dir to the first run or sweep of --after, in the configs that use it. The rest is known only
// once that has completed.
void name_earlier_run(std::span<config::Config> configs, const Strings& after, const Env& env);

// Sets the best point and the checkpoint, and fills them in. Throws an Error if there is none.
void hand_on(std::span<config::Config> configs, const Env& env);

// Does that for a job whose earlier runs have just completed, and writes its config and script again. Returns
// 0 if the run may start.
int hand_on_at_start(const supervisor::Context& run);

}  // namespace run::submit
