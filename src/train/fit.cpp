#include "train/fit.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "train/profiler.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

constexpr size_t kMostUnchecked = 1000;  // the most steps between two checks of the loss

}  // namespace

Fit::Fit(Runner& runner, Control& control, const Callbacks& callbacks, const store::Metadata& pins,
         const Dataset& data, const Dataset* validation)
    : runner_(runner),
      control_(control),
      callbacks_(callbacks),
      data_(data),
      validation_(validation),
      settings_(runner.session().impl().settings),
      data_size_(data.size()),
      save_every_(config::checkpoint_interval(settings_).steps),
      updates_(runner),
      checkpoints_(runner.session(), control, runner.model(), updates_.optimizer(), callbacks, pins),
      training_{runner.session(), runner.model()} {}

bool Fit::resume() {
  const auto position = checkpoints_.restore();
  now_ = position.value_or(now_);
  return position.has_value();
}

int64_t Fit::run() {
  const Session& session = training_.session;
  const int64_t last =
      last_step(now_, settings_.find<int64_t>("train.steps"), settings_.find<int64_t>("train.epochs"),
                data_size_, settings_.integer("train.batch_size"));
  training_.step = now_.step;
  training_.last_step = last;
  training_.epoch = now_.samples / data_size_;
  print_summary(training_, updates_.parameter_count(), updates_.optimizer().describe());
  if (now_.step > 0) session.print(fmt::format("resuming from the checkpoint of step {}", now_.step));
  if (now_.step >= last) {
    const bool by_steps = now_.step >= settings_.find<int64_t>("train.steps").value_or(INT64_MAX);
    session.print(fmt::format("nothing is left to train; to go on, resume with a higher train.{}",
                              by_steps ? "steps" : "epochs"));
  }
  if (session.is_main()) warn_of_settings();
  runner_.model().train();
  tell(&Callback::on_start);
  if (now_.step < last && !training_.done) {
    if (session.is_main()) session.impl().metrics_writer.start_at(now_.step + 1);
    checkpoints_.reserve(now_);
    updates_.begin(data_, now_, last);
  }
  Profiler profiler(session);
  Progress progress(now_.step);
  while (now_.step < last && !training_.done) {
    progress.untimed([&] { profiler.before_step(); });
    updates_.step(now_);
    after_step(progress);
  }
  profiler.flush();
  control_.finish_save();
  tell(&Callback::on_end);
  return now_.step;
}

void Fit::warn_of_settings() const {
  const bool validates = validation_ != nullptr &&
                         (settings_.integer("train.validate_every") > 0 || settings_.has("train.epochs"));
  if (!validates && (settings_.has("train.patience") || settings_.flag("checkpoint.keep_best")))
    warn(
        "train.patience and checkpoint.keep_best need validations to judge: give fit the data, and set "
        "train.validate_every");
  if (const int64_t warmup = settings_.integer("optimizer.warmup_steps"); warmup > training_.last_step)
    warn("the rate never reaches optimizer.lr, since optimizer.warmup_steps is {}", warmup);
}

void Fit::after_step(Progress& progress) {
  training_.step = now_.step;
  training_.metrics.clear();
  const bool epoch_ends =
      std::exchange(training_.epoch, now_.samples / data_size_) != now_.samples / data_size_;
  tell(&Callback::on_step);
  const protocol::Now told = control_.step(now_.step);

  const auto due = [&](int64_t every) {
    return now_.step >= training_.last_step || training_.done || (every > 0 && now_.step % every == 0);
  };
  const int64_t validate_every = settings_.integer("train.validate_every");
  const bool validate =
      due(validate_every) || (epoch_ends && validate_every == 0 && settings_.has("train.epochs"));
  if (validate || due(settings_.integer("train.log_every"))) {
    measure(progress, validate, epoch_ends);
  } else if (epoch_ends) {
    tell(&Callback::on_epoch_end);
  }
  if (updates_.unchecked_steps() >= kMostUnchecked) check_losses();

  if (told.checkpoint || told.stop || due(save_every_) || !training_.labels.empty()) {
    check_losses();
    progress.untimed([&] {
      broadcast_all(training_.session.world(), buffers_of(runner_.model()));
      checkpoints_.save(now_, std::exchange(training_.labels, {}));
    });
  }
  if (!told.stop) return;
  control_.finish_save();
  training_.session.print(fmt::format("stopped with a checkpoint of step {}", now_.step));
  throw Stopped();
}

// All ranks get the same result, so they can finish the save in progress together before they fail.
void Fit::check_losses() {
  const auto problem = updates_.find_divergence();
  if (!problem) return;
  control_.finish_save();
  throw protocol::Diverged("training has diverged: " + *problem, "resume with a lower optimizer.lr");
}

void Fit::measure(Progress& progress, bool validate, bool epoch_ends) {
  check_losses();
  const double seconds = progress.seconds_per_step(now_.step);
  progress.untimed([&] {
    Metrics& metrics = training_.metrics;
    metrics.merge(updates_.metrics(now_));
    metrics["loss"] = updates_.loss();
    metrics["epoch"] = static_cast<double>(now_.samples) / static_cast<double>(data_size_);
    metrics["step_seconds"] = seconds;
    metrics["samples_per_second"] = settings_.number("train.batch_size") / seconds;
    if (validate && validation_ != nullptr) {
      metrics.merge(runner_.evaluate(*validation_, "val_", &control_));
      tell(&Callback::on_validation);
    }
    if (epoch_ends) tell(&Callback::on_epoch_end);
    tell(&Callback::on_log);
  });
  training_.session.log(now_.step, training_.metrics);
  print_step(training_, updates_.loss(), seconds);
}

void Fit::tell(void (Callback::*hook)(Training&)) {
  for (const auto& [name, callback] : callbacks_) {
    try {
      (*callback.*hook)(training_);
    } catch (const std::out_of_range& error) {  // its own message is only "map::at"
      const std::string names = names_in(training_.metrics);
      throw Error(
          fmt::format("the callback {} failed at step {}: {}", name, now_.step, error.what()),
          "if it looked up a metric, there is " + (names.empty() ? "none in that hook" : "only " + names));
    }
  }
}

}  // namespace run::train
