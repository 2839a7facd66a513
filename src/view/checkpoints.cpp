#include "view/checkpoints.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "checkpoint/catalog.hpp"
#include "checkpoint/own_files.hpp"
#include "config/load.hpp"
#include "config/toml.hpp"
#include "plan/rank.hpp"
#include "store/run_info.hpp"

namespace run::view {

std::optional<checkpoint::Pattern> pattern_of(const store::RunFolder& folder) {
  if (!config::read_unchecked(folder.config()).contains("recovery.checkpoint_glob")) return std::nullopt;
  const auto glob = plan::checkpoint_glob(config::load_in_rank(folder.config(), current_env()),
                                          store::read_info(folder).run_id);
  return glob ? std::optional(checkpoint::Pattern(folder, *glob)) : std::nullopt;
}

NewestCheckpoint newest_checkpoint(const store::RunFolder& folder, const store::History& history) {
  try {
    if (const auto all = checkpoint::list_checkpoints(folder.checkpoints()); !all.empty())
      return {all.front().path_in_run(), all.front().step};
    const auto pattern = pattern_of(folder);
    const auto file = pattern ? checkpoint::newest_whole_file(*pattern, history) : std::nullopt;
    return file ? NewestCheckpoint{.path = file->path, .file_time = file->time} : NewestCheckpoint{};
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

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
