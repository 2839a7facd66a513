#include "coordinator/metrics_follower.hpp"

#include "base/log.hpp"
#include "metrics/readers.hpp"
#include "plan/placeholders.hpp"
#include "plan/timing.hpp"

namespace run::coordinator {
namespace {

constexpr const char* kFromLog = "metrics.from_log";
constexpr const char* kLogRank = "metrics.log_rank";
constexpr const char* kFromTensorBoard = "metrics.from_tensorboard";

std::vector<metrics::LogPattern> log_patterns(const config::Config& config) {
  std::vector<metrics::LogPattern> patterns;
  for (const std::string& text : config.list(kFromLog)) {
    try {
      patterns.emplace_back(text);
    } catch (const Error& error) {
      config.reject(kFromLog, fmt::format("{} cannot use {}: {}", kFromLog, to_line(text), error.what()),
                    error.hint());
    }
  }
  return patterns;
}

// Most programs print on rank 0, and those with pipeline parallelism on the last rank.
std::vector<fs::path> logs_to_follow(const config::Config& config, const store::RunFolder& folder,
                                     int world_size) {
  if (const auto rank = config.find<int>(kLogRank)) return {folder.rank_log(*rank)};
  if (world_size == 1) return {folder.rank_log(0)};
  return {folder.rank_log(0), folder.rank_log(world_size - 1)};
}

std::optional<fs::path> find_event_dir(const config::Config& config, const store::AttemptRef& run) {
  if (!config.has(kFromTensorBoard)) return std::nullopt;
  const plan::Placeholders placeholders(config, {{"run_dir", run.folder.dir}, {"run_id", run.run_id}});
  return placeholders.fill(config.text(kFromTensorBoard), kFromTensorBoard);
}

}  // namespace

void check_metrics_settings(const config::Config& config) {
  const bool reads_log = !log_patterns(config).empty();
  if ((find_event_dir(config, {}) || reads_log) && config.uses_recipe()) {
    config.reject(reads_log ? kFromLog : kFromTensorBoard, "run-train reports its own metrics",
                  "remove [metrics], or set run.command");
  }
  const int64_t ranks = config.world_size();
  if (const auto rank = config.find<int64_t>(kLogRank); rank && *rank >= ranks) {
    config.reject(kLogRank,
                  fmt::format("{} is {}, but the run has {}", kLogRank, *rank, count_of(ranks, "rank")),
                  "count the ranks from 0");
  }
  if (config.has(kLogRank) && !reads_log)
    config.reject(kLogRank, "metrics.log_rank needs metrics.from_log",
                  "say which lines to read, or remove it");
}

MetricSources MetricSources::of(const config::Config& config, const store::AttemptRef& run, int world_size) {
  return {log_patterns(config), logs_to_follow(config, run.folder, world_size), find_event_dir(config, run),
          std::min<Duration>(plan::Timing::of(config).tick(), std::chrono::seconds(1))};
}

void MetricsFollower::start(const fs::path& work_dir, Loop::Callback then) {
  if (sources_.patterns.empty() && !sources_.event_dir) return then();
  if (sources_.event_dir) sources_.event_dir = work_dir / *sources_.event_dir;
  following_ = true;
  background_.post([this] { open_sources(); },
                   [this, then = std::move(then)](const std::optional<Error>& error) {
                     if (error) warn("this attempt's metrics cannot be read: {}", error->what());
                     if (!following_) return;
                     schedule_read();
                     then();
                   });
}

void MetricsFollower::close(bool finished, Loop::Callback then) {
  if (!std::exchange(following_, false)) return then();
  timer_.reset();
  start_read(finished ? ReadKind::kAfterFinish : ReadKind::kAfterInterruption,
             [this, then = std::move(then)] {
               warn_if_nothing_found();
               then();
             });
}

void MetricsFollower::open_sources() {
  if (!sources_.patterns.empty()) {
    const Json step = metrics::latest_metrics(folder_, {"step"}, INT64_MAX).value("step", Json());
    log_source_.emplace(sources_.patterns, sources_.logs, step.is_number_integer() ? step.get<int64_t>() : 0);
  }
  if (sources_.event_dir) event_source_.emplace(*sources_.event_dir);
}

metrics::Update MetricsFollower::read(ReadKind kind) {
  std::vector<metrics::Sample> samples;
  if (event_source_) samples = event_source_->read(/*last=*/kind != ReadKind::kRegular);
  if (log_source_)
    std::ranges::move(log_source_->read(/*finished=*/kind == ReadKind::kAfterFinish),
                      std::back_inserter(samples));
  return merger_.add(samples);
}

void MetricsFollower::start_read(ReadKind kind, Loop::Callback then) {
  const auto update = std::make_shared<metrics::Update>();
  background_.post([this, kind, update] { *update = read(kind); },
                   [this, update, then = std::move(then)](const std::optional<Error>& error) {
                     if (!error) {
                       progress_ = update->progress;
                       quiet_ = update->advanced ? Duration::zero() : quiet_ + sources_.interval;
                       on_update_(*update, progress_.step ? std::optional(quiet_) : std::nullopt);
                     } else if (!std::exchange(warned_, true)) {
                       warn("cannot read the program's metrics: {}", error->what());
                     }
                     then();
                   });
}

void MetricsFollower::schedule_read() {
  if (following_)
    timer_ = loop_.after(sources_.interval,
                         [this] { start_read(ReadKind::kRegular, [this] { schedule_read(); }); });
}

void MetricsFollower::warn_if_nothing_found() const {
  if (progress_.step) return;
  if (!sources_.patterns.empty()) {
    warn("{} found no step in {}; compare its patterns with the log, or set {} if another rank prints",
         kFromLog, sources_.logs.front().filename().string(), kLogRank);
  }
  if (sources_.event_dir) {
    warn("{} found no scalars in {}; set it to the folder that the program writes", kFromTensorBoard,
         sources_.event_dir->string());
  }
}

}  // namespace run::coordinator
