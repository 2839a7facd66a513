#include "view/checkpoints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

namespace run::view {

std::optional<int64_t> diverged_step(const store::History& history) {
  for (const store::Attempt& attempt : history.attempts | std::views::reverse) {
    if (attempt.diverged_step || attempt.last_step || attempt.asked_for_checkpoint)
      return attempt.diverged_step;
  }
  return std::nullopt;
}

Strings describe_fall_backs(const store::History& history) {
  constexpr size_t kShown = 4;
  size_t left_out = 0;
  for (const store::Attempt& attempt : history.attempts) left_out += attempt.passed_over.size();
  left_out -= std::min(left_out, kShown);
  Strings lines;
  if (left_out > 0) lines.push_back(fmt::format("{} more were passed over before these", left_out));
  size_t number = 0;
  for (const store::Attempt& attempt : history.attempts) {
    for (const auto& [path, reason, kept_as] : attempt.passed_over) {
      if (number++ < left_out) continue;
      lines.push_back(fmt::format("attempt {} passed over {}{}: {}", attempt.number, path,
                                  kept_as.empty() ? "" : " (kept as " + kept_as + ")", reason));
    }
    if (attempt.started_over) {
      lines.push_back(fmt::format("attempt {} started from the beginning, since no valid checkpoint was left",
                                  attempt.number));
    }
  }
  return lines;
}

Json fall_backs_json(const store::History& history) {
  Json passed_over = Json::array();
  for (const store::Attempt& attempt : history.attempts) {
    for (const auto& [path, reason, kept_as] : attempt.passed_over) {
      passed_over.push_back({{"attempt", attempt.number},
                             {"path", path},
                             {"reason", reason},
                             {"kept_as", kept_as.empty() ? Json() : Json(kept_as)}});
    }
  }
  return {{"passed_over", passed_over},
          {"started_over", std::ranges::any_of(history.attempts, &store::Attempt::started_over)},
          {"diverged_step", or_null(diverged_step(history))}};
}

}  // namespace run::view
