#pragma once

#include "submit/new_run.hpp"

// [evaluate]: runs of their own that evaluate a run's checkpoints.
namespace run::submit {

// Loads the config that evaluate.config names, and throws a UsageError if it is wrong. It gets the training's
// values of the swept keys in [params], [model] and [data], so that it builds the same model.
config::Config evaluation_config(const config::Config& training, const Strings& swept_keys, const Env& env);

// Freezes that config and its code in a folder from which each evaluation is then copied.
void prepare_evaluations(const store::RunFolder& folder, const config::Config& training,
                         const Strings& swept_keys, const RunOptions& run_options,
                         const Invocation& invocation);

// Submits the run's evaluations that are due. The newest checkpoint is due too with `with_newest`, or if the
// run has completed. Returns the status to exit with.
int evaluate_run(const store::RunFolder& folder, bool with_newest, const LaunchOptions& options,
                 const Invocation& invocation);

}  // namespace run::submit
