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

std::optional<fs::path> event_dir(const config::Config& config, const protocol::Prepare& attempt) {
  if (!config.has(kFromTensorBoard)) return std::nullopt;
  const plan::Placeholders placeholders(config, {{"run_dir", attempt.run_dir}, {"run_id", attempt.run_id}});
  return fs::path(attempt.work_dir) / placeholders.fill(config.text(kFromTensorBoard), kFromTensorBoard);
}

}  // namespace

void check_metrics_settings(const config::Config& config) {
  const bool reads_log = !log_patterns(config).empty();
  if ((event_dir(config, {}) || reads_log) && config.uses_recipe()) {
    config.reject(reads_log ? kFromLog : kFromTensorBoard, "run-train reports its own metrics",
                  "remove [metrics], or set run.command");
  }
  const int64_t ranks = config.integer("resources.nodes") * config.ranks_per_node();
  if (const auto rank = config.find<int64_t>(kLogRank); rank && *rank >= ranks) {
    config.reject(kLogRank,
                  fmt::format("{} is {}, but the run has {}", kLogRank, *rank, count_of(ranks, "rank")),
                  "count the ranks from 0");
  }
  if (config.has(kLogRank) && !reads_log)
    config.reject(kLogRank, "metrics.log_rank needs metrics.from_log",
                  "say which lines to read, or remove it");
}

MetricsFollower::MetricsFollower(Loop& loop, Background& background, const config::Config& config,
                                 const protocol::Prepare& attempt, int world_size, Handler on_update)
    : loop_(loop),
      background_(background),
      folder_{attempt.run_dir},
      interval_(std::min<Duration>(plan::Timing(config).tick, std::chrono::seconds(1))),
      patterns_(log_patterns(config)),
      logs_(logs_to_follow(config, folder_, world_size)),
      event_dir_(event_dir(config, attempt)),
      on_update_(std::move(on_update)) {}

void MetricsFollower::start(Loop::Callback then) {
  if (patterns_.empty() && !event_dir_) return then();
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
  start_read(finished ? Look::kAfterFinish : Look::kAfterInterruption, [this, then = std::move(then)] {
    warn_if_nothing_found();
    then();
  });
}

void MetricsFollower::open_sources() {
  if (!patterns_.empty()) {
    const Json step = metrics::latest_metrics(folder_, {"step"}, INT64_MAX).value("step", Json());
    log_source_.emplace(patterns_, logs_, step.is_number_integer() ? step.get<int64_t>() : 0);
  }
  if (event_dir_) event_source_.emplace(*event_dir_);
}

metrics::Update MetricsFollower::read(Look look) {
  std::vector<metrics::Sample> samples;
  if (event_source_) samples = event_source_->read(/*last=*/look != Look::kRegular);
  if (log_source_)
    std::ranges::move(log_source_->read(/*finished=*/look == Look::kAfterFinish),
                      std::back_inserter(samples));
  return merger_.add(samples);
}

void MetricsFollower::start_read(Look look, Loop::Callback then) {
  const auto update = std::make_shared<metrics::Update>();
  background_.post([this, look, update] { *update = read(look); },
                   [this, update, then = std::move(then)](const std::optional<Error>& error) {
                     if (!error) {
                       progress_ = update->progress;
                       quiet_ = update->advanced ? Duration::zero() : quiet_ + interval_;
                       on_update_(*update);
                     } else if (!std::exchange(warned_, true)) {
                       warn("cannot read the program's metrics: {}", error->what());
                     }
                     then();
                   });
}

void MetricsFollower::schedule_read() {
  if (following_)
    timer_ = loop_.after(interval_, [this] { start_read(Look::kRegular, [this] { schedule_read(); }); });
}

void MetricsFollower::warn_if_nothing_found() const {
  if (progress_.step) return;
  if (!patterns_.empty()) {
    warn("{} found no step in {}; compare its patterns with the log, or set {} if another rank prints",
         kFromLog, logs_.front().filename().string(), kLogRank);
  }
  if (event_dir_) {
    warn("{} found no scalars in {}; set it to the folder that the program writes", kFromTensorBoard,
         event_dir_->string());
  }
}

}  // namespace run::coordinator
