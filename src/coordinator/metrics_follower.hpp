#pragma once

#include "base/background.hpp"
#include "config/config.hpp"
#include "metrics/log_source.hpp"
#include "metrics/sample_merger.hpp"
#include "metrics/tensorboard_source.hpp"
#include "store/identity.hpp"

namespace run::coordinator {

// What [metrics] says to read.
struct MetricSources {
  std::vector<metrics::LogPattern> patterns;
  std::vector<fs::path> logs;
  std::optional<fs::path> event_dir;  // it may be relative to the program's folder
  Duration interval{};

  static MetricSources of(const config::Config& config, const store::AttemptRef& run, int world_size);
};

// Throws the UsageError that MetricSources::of would throw, so that a wrong setting is reported before the
// run is created.
void check_metrics_settings(const config::Config& config);

// Follows the log or the TensorBoard files of a program that does not report to `run`, as [metrics] says. The
// files are read on the background thread about once a second, and the callbacks are called from the loop.
// Without such a setting it reads nothing, and calls back at once.
class MetricsFollower {
 public:
  // `quiet` is the time without a new step or value, from the first step on. It is counted in reads and not
  // by the clock, so a suspended job or a stalled file system adds nothing to it.
  using Handler = std::function<void(const metrics::Update&, std::optional<Duration> quiet)>;

  MetricsFollower(Loop& loop, Background& background, MetricSources sources, store::RunFolder folder,
                  Handler on_update)
      : loop_(loop),
        background_(background),
        sources_(std::move(sources)),
        folder_(std::move(folder)),
        on_update_(std::move(on_update)) {}

  // Skips what earlier attempts have written. No rank may start before `then` is called.
  void start(const fs::path& work_dir, Loop::Callback then);
  // Reads what is left, once the ranks are gone. They have `finished` if nothing cut them short.
  void close(bool finished, Loop::Callback then);

 private:
  enum class ReadKind : uint8_t { kRegular, kAfterInterruption, kAfterFinish };

  void open_sources();
  metrics::Update read(ReadKind kind);
  void start_read(ReadKind kind, Loop::Callback then);
  void schedule_read();
  void warn_if_nothing_found() const;

  Loop& loop_;
  Background& background_;
  MetricSources sources_;
  store::RunFolder folder_;
  Handler on_update_;

  Loop::Handle timer_;
  bool following_ = false;
  bool warned_ = false;
  metrics::Progress progress_;
  Duration quiet_{};

  // Only the background thread touches these.
  std::optional<metrics::LogSource> log_source_;
  std::optional<metrics::TensorBoardSource> event_source_;
  metrics::SampleMerger merger_;
};

}  // namespace run::coordinator
