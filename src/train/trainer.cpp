#include "run/trainer.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/keys.hpp"

#include "train/exchange.hpp"
#include "train/fit.hpp"
#include "train/session_impl.hpp"
#include "train/weights.hpp"

namespace run {

class Trainer::Impl {
 public:
  Impl(Session& session, torch::nn::Module& model, LossWithMetrics loss)
      : session_(session),
        settings_(session.impl().settings),
        model_(model),
        runner_(session, model, std::move(loss)) {
    config::check_batch(settings_, session.world_size());
    model.to(session.device());
  }

  void pin(const std::string& name, const std::string& value) { pins_[name] = value; }

  void add(const std::string& name, std::shared_ptr<Callback> callback) {
    const bool taken = std::ranges::any_of(callbacks_, [&](const auto& one) { return one.first == name; });
    if (!callback) throw Error("the callback " + name + " is null");
    if (taken || name.empty() || contains(name, "/") || name.starts_with("run."))
      throw Error("a callback cannot be named '" + name + "'", "give each a word of its own");
    callbacks_.emplace_back(name, std::move(callback));
  }

  void fit(const Dataset& data, const Dataset* validation) {
    check_first_fit();
    const auto control = open();
    check_data(data, "training");
    if (validation != nullptr) check_data(*validation, "validation");
    if (settings_.text("train.mode") != "fit") {
      load(*control, /*required=*/true);
      if (settings_.text("train.mode") == "test" && validation != nullptr)
        report(*validation, "val_", *control);
      return;
    }
    const train::Callbacks callbacks = with_configured(callbacks_);
    train::Fit fit(runner_, *control, callbacks, pins_, data, validation);
    if (!fit.resume()) {
      if (session_.impl().attempt > 0)
        session_.print("there is no valid checkpoint, so training starts from the beginning");
      load_given_weights();
    }
    step_ = fit.run();
  }

  Metrics test(const Dataset& data) {
    const auto control = open();
    check_data(data, "test");
    if (!step_ && !session_.impl().has_fitted)
      load(*control, /*required=*/settings_.text("train.mode") != "fit");
    return report(data, "test_", *control);
  }

  double evaluate(const Dataset& data) { return runner_.evaluate(data, "", nullptr).at("loss"); }

 private:
  // A second fit would resume from the first one's checkpoint.
  void check_first_fit() const {
    constexpr const char* kHint =
        "for another stage or model, submit another run; train.weights starts it from this one";
    if (!std::exchange(session_.impl().has_fitted, true)) return;
    if (!step_) throw Error("a run has one fit, and another Trainer has made it", kHint);
    if (session_.is_main())
      warn("a run has one fit, so this one only goes on from its checkpoint; {}", kHint);
  }

  void check_data(const Dataset& data, const std::string& what) const {
    if (!train::is_same_on_all(session_.world(), std::to_string(data.size())))
      throw Error("the ranks' " + what + " data differ in size",
                  "give every rank all of it: the trainer shares it out");
    if (data.size() <= 0)
      throw Error("the " + what + " data is empty", "its size() must be the number of its samples");
  }

  std::unique_ptr<train::Control> open() const {
    if (session_.is_main()) session_.config().check_model_keys();
    if (!train::is_same_on_all(session_.world(), train::layout_of(train::state_of(model_), {}).head))
      throw Error("the ranks' models differ in their names or shapes", "build the same model on every rank");
    const auto& worker = session_.impl().worker;
    return worker ? train::through_worker(session_, *worker) : train::among_ranks(session_);
  }

  // The configured callbacks come last, so that they can monitor a metric that another callback adds.
  train::Callbacks with_configured(train::Callbacks callbacks) const {
    const std::string metric = settings_.text("train.monitor");

    const Goal goal =
        config::higher_is_better(metric, settings_.text("train.monitor_goal")) ? Goal::kMax : Goal::kMin;
    if (settings_.flag("checkpoint.keep_best"))
      callbacks.emplace_back("run.keep_best", keep_best(metric, goal));
    if (const auto patience = settings_.find<int64_t>("train.patience"))
      callbacks.emplace_back("run.early_stopping",
                             early_stopping(metric, goal, *patience, settings_.number("train.min_delta")));
    return callbacks;
  }

  // Loads only the weights, from the newest checkpoint or else from train.weights.
  void load(train::Control& control, bool required) {
    const auto latest = control.latest();
    step_ = latest ? latest->step : 0;
    if (latest) {
      session_.print(fmt::format("using the run's checkpoint of step {}{}", latest->step,
                                 settings_.has("train.weights") ? ", and not train.weights" : ""));
      if (required)
        session_.print("train.mode is " + settings_.text("train.mode") +
                       "; to train on, resume with train.mode=fit");
      return train::restore_model(latest->dir, model_, pins_);
    }
    if (required && !settings_.has("train.weights")) {
      settings_.reject("train.mode",
                       "train.mode is " + settings_.text("train.mode") + ", but the run has no checkpoint",
                       "name a checkpoint or a safetensors file in train.weights");
    }
    load_given_weights();
  }

  // Gives all ranks the main rank's weights, which are those of train.weights if that is set.
  void load_given_weights() const {
    if (const auto path = settings_.find<std::string>("train.weights"); path && session_.is_main()) {
      const store::SafetensorsReader file(train::weights_file(*path));
      const bool strict = settings_.flag("train.strict_weights");
      if (strict)
        train::check_pins(file, pins_, /*required=*/false,
                          "use the data that it had, or set train.strict_weights = false");
      const LeftOut left_out = train::load_weights(model_, file, strict);
      if (left_out.missing.size() + left_out.misshapen.size() == train::state_of(model_).size())
        settings_.reject("train.weights",
                         "nothing in " + *path + " fits the model" + train::describe(left_out),
                         "rename its tensors");
      session_.print("loaded the weights of " + file.path().string());
      if (!left_out.empty()) warn("some of train.weights is left out{}", train::describe(left_out));
    }
    train::broadcast_all(session_.world(), train::state_of(model_));
  }

  Metrics report(const Dataset& data, const std::string& prefix, train::Control& control) {
    Metrics metrics = runner_.evaluate(data, prefix, &control);
    session_.log(step_.value_or(0), metrics);
    session_.print(
        fmt::format("over {}:{}", count_of(data.size(), "sample"), train::describe(metrics, prefix)));
    return metrics;
  }

  Session& session_;
  const config::Config& settings_;
  torch::nn::Module& model_;
  train::Runner runner_;
  store::Metadata pins_;
  train::Callbacks callbacks_;
  std::optional<int64_t> step_;  // the step of the model's weights, once it is fitted or loaded
};

Trainer::Trainer(Session& session, torch::nn::Module& model, Loss loss)
    : Trainer(session, model,
              LossWithMetrics([loss = std::move(loss)](const Batch& batch) { return Result{loss(batch)}; })) {
}

Trainer::Trainer(Session& session, torch::nn::Module& model, LossWithMetrics loss)
    : impl_(std::make_unique<Impl>(session, model, std::move(loss))) {}

Trainer::~Trainer() = default;

void Trainer::pin(const std::string& name, const std::string& value) { impl_->pin(name, value); }

void Trainer::add(const std::string& name, std::shared_ptr<Callback> callback) {
  impl_->add(name, std::move(callback));
}

void Trainer::fit(const Dataset& train, const Dataset& validation) { impl_->fit(train, &validation); }

void Trainer::fit(const Dataset& train) { impl_->fit(train, nullptr); }

Metrics Trainer::test(const Dataset& data) { return impl_->test(data); }

double Trainer::evaluate(const Dataset& data) { return impl_->evaluate(data); }

}  // namespace run
