#pragma once

#include "base/env.hpp"
#include "base/text.hpp"

namespace run::view {

struct ExportOptions {
  Strings runs;
  std::string to;
  std::string output;
  std::string project;
  std::string python;
  bool follow = false;

  bool to_tracker() const { return to == "wandb" || to == "mlflow"; }
};

// Exports the runs once or, with `follow`, until they have ended. Returns false if the user interrupted it.
bool export_runs(const ExportOptions& options, const Env& env);

}  // namespace run::view
