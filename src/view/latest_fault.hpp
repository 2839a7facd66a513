#pragma once

#include "runs/status.hpp"

namespace run::view {

struct LatestFault {
  Fault fault;
  const store::Attempt* attempt = nullptr;  // null if the fault came between attempts
};

// Returns the first cause of the run's latest fault or, if there was none, any other problem of the run.
std::optional<LatestFault> latest_problem(const store::History& history, const runs::Status& status);

Json fault_as_json(const store::RunFolder& folder, const LatestFault& finding, const store::History& history,
                   const runs::Status& status);
std::string fault_as_text(const store::RunFolder& folder, const LatestFault& finding,
                          const store::History& history);

}  // namespace run::view
