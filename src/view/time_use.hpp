#pragma once

#include "runs/status_query.hpp"
#include "view/timeline.hpp"

// Says where a run's time went, and what would help most.
namespace run::view {

// In seconds. All but the queue add up to the allocated time.
struct TimeUse {
  double queue = 0;
  double kept = 0;
  double startup = 0;  // and stopping
  double saves = 0;
  double lost_steps = 0;
  double detection = 0;  // from an attempt's last step until a fault had ended it

  double allocated() const { return kept + startup + saves + lost_steps + detection; }
  std::optional<double> kept_share() const {
    return allocated() > 0 ? std::optional(kept / allocated()) : std::nullopt;
  }
};

TimelineFacts timeline_facts(const runs::Run& run, const Json& settings);

TimeUse time_use_of(const store::History& history, const Timeline& timeline);

// "96.1% of 20m kept; start-up 31s, saves 9s". It is empty before the run has had any time.
std::string describe(const TimeUse& time);

// One sentence on the largest part that was not kept. It is empty if that part is too small to matter.
std::string advice_on(const TimeUse& time, const store::History& history, const Json& settings);

// The fields `kept_share`, `time` and `advice`, which `status` and `report` share.
Json time_json(const TimeUse& time, const store::History& history, const Json& settings);

}  // namespace run::view
