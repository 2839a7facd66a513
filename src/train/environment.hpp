#pragma once

#include "run/session.hpp"

namespace run::train {

constexpr int kEnvironmentFormat = 1;

// Has the main rank write what the attempt runs on into the run folder.
void report_environment(const Session& session);

}  // namespace run::train
