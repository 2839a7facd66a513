#include "view/time_use.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <ranges>

#include "runs/checkpoints.hpp"
#include "view/checkpoints.hpp"
#include "view/terminal.hpp"

namespace run::view {
namespace {

struct Part {
  const char* name;
  double TimeUse::* seconds;
};

constexpr auto kParts = std::to_array<Part>({{"start-up", &TimeUse::startup},
                                             {"saves", &TimeUse::saves},
                                             {"lost steps", &TimeUse::lost_steps},
                                             {"detection", &TimeUse::detection},
                                             {"queue", &TimeUse::queue}});

std::string advice_on_startup(const store::History& history) {
  for (const store::Attempt& attempt : history.attempts | std::views::reverse) {
    if (!attempt.why_cold.empty()) return "a restart was cold, since " + attempt.why_cold;
  }
  const bool was_requeued =
      history.attempts.size() > 1 && !history.attempts.front().shares_allocation(history.attempts.back());
  return was_requeued
             ? "each allocation starts cold; a longer resources.time needs fewer of them"
             : "the program is slow to reach its first step; move work that can be done once, such as "
               "preparing data, out of it";
}

std::string advice_on_detection(const store::History& history) {
  constexpr double kLongWaitSeconds = 30;  // only a time-out for hangs takes so long
  const auto has_waited_long = [](const store::Attempt& one) {
    return one.fault && one.fault->cause == cause::kHang &&
           one.last_time - one.last_step_time.value_or(one.last_time) > kLongWaitSeconds;
  };
  return std::ranges::any_of(history.attempts, has_waited_long)
             ? "set recovery.hang_timeout to a few times the longest pause between two steps"
             : "each fault was noticed in seconds, so only fewer faults would help; `run why` shows their "
               "causes";
}

std::string advice_on_checkpoints(bool are_too_frequent, const store::History& history,
                                  const Json& settings) {
  if (!std::ranges::any_of(history.attempts, &store::Attempt::uses_client))
    return "have the program save more often";
  if (!history.latest_save_seconds()) return "it has saved nothing yet, so all of its steps were lost";
  if (settings.value("checkpoint.every", Json()) != "auto")
    return fmt::format(R"(save {} often, or set checkpoint.every = "auto")",
                       are_too_frequent ? "less" : "more");
  return "the interval already balances saves against faults; smaller saves, or saves in the background, "
         "would cost less";
}

}  // namespace

TimelineFacts timeline_facts(const runs::Run& run, const Json& settings) {
  const auto count = [&](const char* key) {
    return settings.value(key, Json()).is_number_integer() ? settings[key].get<int64_t>() : 0;
  };
  TimelineFacts facts{
      .state = run.status.state,
      .now = epoch_seconds(),
      .has_unseen_checkpoints = settings.value("recovery.restart", Json()) == true,
      .gpus = count("resources.gpus_per_node") * (count("resources.nodes") + count("resources.spare_nodes"))};
  if (run.status.vanished && run.status.batch && run.status.in_slurm.end_time)
    facts.job_end = static_cast<double>(*run.status.in_slurm.end_time);
  facts.newest_file_time = runs::newest_checkpoint(run.folder, run.history).file_time;
  return facts;
}

TimeUse time_use_of(const store::History& history, const Timeline& timeline) {
  TimeUse time{.queue = timeline.seconds(Use::kQueued),
               .kept = timeline.seconds(Use::kKept),
               .startup = timeline.seconds(Use::kOverhead),
               .lost_steps = timeline.seconds(Use::kLost)};
  for (const Span& span : timeline.spans) {
    const auto attempt = std::ranges::lower_bound(history.attempts, span.attempt.value_or(INT32_MAX), {},
                                                  &store::Attempt::number);
    if (attempt == history.attempts.end()) continue;
    if (span.use == Use::kKept && attempt->save_seconds)
      time.saves += std::min(attempt->save_seconds->all_pauses, span.end - span.start);
    if (span.use == Use::kLost && attempt->failure() != nullptr && attempt->last_step_time)
      time.detection += span.end - std::clamp(*attempt->last_step_time, span.start, span.end);
  }
  time.kept -= time.saves;
  time.lost_steps -= time.detection;
  return time;
}

std::string describe(const TimeUse& time) {
  const auto share = time.kept_share();
  if (!share) return "";
  Strings parts;
  for (const Part& part : kParts) {
    if (time.*part.seconds >= 1)
      parts.push_back(fmt::format("{} {}", part.name, brief_time(time.*part.seconds)));
  }
  return fmt::format("{:.1f}% of {} kept{}{}", 100 * *share, brief_time(time.allocated()),
                     parts.empty() ? "" : "; ", join(parts, ", "));
}

std::string advice_on(const TimeUse& time, const store::History& history, const Json& settings) {
  constexpr double kLeastSeconds = 5;
  constexpr double kLeastShare = 0.01;
  const auto largest =
      std::ranges::max(kParts, {}, [&](const Part& part) { return time.*part.seconds; }).seconds;
  if (time.allocated() == 0 || time.*largest < std::max(kLeastSeconds, kLeastShare * time.allocated()))
    return "";
  if (largest == &TimeUse::startup) return advice_on_startup(history);
  if (largest == &TimeUse::queue)
    return "a shorter resources.time, or fewer nodes, may get through the queue sooner";
  if (largest == &TimeUse::detection) return advice_on_detection(history);
  return advice_on_checkpoints(/*are_too_frequent=*/largest == &TimeUse::saves, history, settings);
}

Json time_json(const TimeUse& time, const store::History& history, const Json& settings) {
  return {{"kept_share", or_null(time.kept_share())},
          {"time",
           {{"allocated", time.allocated()},
            {"kept", time.kept},
            {"queue", time.queue},
            {"startup", time.startup},
            {"saves", time.saves},
            {"lost_steps", time.lost_steps},
            {"detection", time.detection}}},
          {"advice", advice_on(time, history, settings)}};
}

}  // namespace run::view
