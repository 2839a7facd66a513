#include "train/progress.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/history.hpp"
#include "train/session_impl.hpp"

namespace run::train {

Progress::Progress(Session& session, int64_t first_step, int64_t last_step)
    : session_(session), reported_step_(first_step - 1), last_step_(last_step) {
  if (session.is_main()) metrics_.emplace(session.impl().folder.metrics());
}

void Progress::report(int64_t step, double loss, double rate, std::optional<double> val_loss) {
  if (!metrics_) return;
  const auto now = Clock::now();
  const auto per_step = std::chrono::duration<double>(now - std::exchange(since_, now)) /
                        (step - std::exchange(reported_step_, step));
  // Not for every line, which would poll a shared file system.
  if (now - checked_at_ > std::chrono::seconds(10)) {
    checked_at_ = now;
    if (store::is_superseded(session_.impl().folder, session_.impl().attempt))
      throw Error("a later attempt has taken over this run");
  }
  Json line{{"step", step}, {"time", epoch_seconds()}, {"loss", loss}};
  if (val_loss) line["val_loss"] = *val_loss;
  line.update({{"lr", rate}, {"step_seconds", per_step.count()}, {"attempt", session_.impl().attempt}});
  try {
    metrics_->append(line);
  } catch (const Error& error) {
    if (!std::exchange(warned_, true))
      warn("{}", error.what());  // the disk may have room again by the next save
  }

  const auto left = std::chrono::ceil<std::chrono::seconds>(per_step * (last_step_ - step));
  session_.print(fmt::format("step {:>{}}/{}  loss {:.4f}  lr {:.2e}  {:.1f} ms/step  {} left{}", step,
                             std::to_string(last_step_).size(), last_step_, loss, rate,
                             per_step.count() * 1000, format_duration(left),
                             val_loss ? fmt::format("  val_loss {:.4f}", *val_loss) : ""));
}

}  // namespace run::train
