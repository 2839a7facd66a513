#include "train/metrics_log.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/history.hpp"

namespace run::train {

template <typename Write>
void MetricsLog::attempt_to(const Write& write) {
  try {
    if (!lines_) lines_.emplace(folder_.metrics());
    if (wants_tensorboard_ && !tensorboard_) tensorboard_.emplace(folder_, attempt_);
    write();
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) warn("{}", error.what());
  }
}

void MetricsLog::start_at(int64_t step) {
  attempt_to([&] {
    if (tensorboard_) tensorboard_->start_at(step, epoch_seconds());
  });
}

void MetricsLog::add(int64_t step, const std::map<std::string, double>& metrics) {
  // Not for every line, which would poll a shared file system.
  if (Clock::now() - checked_at_ > std::chrono::seconds(10)) {
    checked_at_ = Clock::now();
    if (store::is_superseded(folder_, attempt_)) throw Error("a later attempt has taken over this run");
  }
  const double time = epoch_seconds();
  Json line{{"step", step}, {"time", time}};
  for (const char* first : {"loss", "val_loss"}) {
    if (metrics.contains(first)) line[first] = metrics.at(first);
  }
  for (const auto& [name, value] : metrics) {
    if (has({"", "step", "time", "attempt"}, name))
      throw Error("a metric cannot be named '" + name + "'", "rename it");
    line[name] = value;
  }
  line["attempt"] = attempt_;
  attempt_to([&] {
    if (lines_) lines_->append(line);
    if (tensorboard_) tensorboard_->add(step, time, metrics);
  });
}

}  // namespace run::train
