#pragma once

#include "runs/status_query.hpp"

namespace run::view {

struct LatestFault {
  Fault fault;
  const store::Attempt* attempt = nullptr;  // null if the fault came between attempts
};

// Returns the first cause of the run's latest fault or, if there was none, any other problem of the run.
std::optional<LatestFault> latest_problem(const runs::Run& run);

Json fault_as_json(const runs::Run& run, const LatestFault& finding);
std::string fault_as_text(const runs::Run& run, const LatestFault& finding);

}  // namespace run::view
