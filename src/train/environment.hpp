#pragma once

#include "run/session.hpp"

namespace run::train {

constexpr int kEnvironmentFormat = 1;

// The main rank writes a description of the attempt's hardware and software into the run folder.
void report_environment(const Session& session);

}  // namespace run::train
