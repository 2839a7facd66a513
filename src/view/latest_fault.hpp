#pragma once

#include "runs/status.hpp"

namespace run::view {

struct LatestFault {
  Fault fault;
  const store::Attempt* attempt = nullptr;  // null if it came between attempts
};

// The first cause of the run's latest fault, or else what has gone wrong without a fault.
std::optional<LatestFault> latest_trouble(const store::History& history, const runs::Status& status);

Json fault_as_json(const store::RunFolder& folder, const LatestFault& finding, const store::History& history,
                   const runs::Status& status);
std::string fault_as_text(const store::RunFolder& folder, const LatestFault& finding,
                          const store::History& history);

}  // namespace run::view
