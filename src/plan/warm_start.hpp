#pragma once

#include "base/env.hpp"
#include "config/config.hpp"
#include "plan/placeholders.hpp"

namespace run::plan {

// A warm start launches the rank's command ahead of time, and holds it up inside Python's own start-up. That
// is safe only if nothing of the user's runs before Python does.
struct WarmStart {
  // These tell run_frameworks/rank_start.py which Python is the rank's. There are none if that is not known.
  Env variables;
  // Why there is no warm start. It is empty if there is one, or if the user would not expect one.
  std::string obstacle;

  bool is_possible() const { return !variables.empty() && obstacle.empty(); }
};

WarmStart plan_warm_start(const config::Config& config, const Placeholders& placeholders);

}  // namespace run::plan
