#include "train/checkpointer.hpp"

#include <fmt/ranges.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "checkpoint/catalog.hpp"
#include "train/exchange.hpp"
#include "train/session_impl.hpp"
#include "train/weights.hpp"

namespace run::train {
namespace {

constexpr const char* kOptimizerFile = "optimizer.safetensors";
constexpr const char* kTrainerFile = "trainer.safetensors";  // optional in a checkpoint

constexpr const char* kChanged =
    "the model has changed since it was saved; submit a new run, with train.weights to keep what fits";

// Returns false if the file does not have the tensor.
bool restore_tensor(const store::SafetensorsReader& file, const NamedTensor& named) {
  const auto found = file.tensors().find(named.name);
  if (found == file.tensors().end()) return false;
  if (named.tensor.sizes() != found->second.shape) {
    throw Error(fmt::format("{} is {} in the checkpoint, but {} in the model", named.name,
                            found->second.shape, named.tensor.sizes().vec()),
                kChanged);
  }
  read_into(file, named.name, named.tensor);
  return true;
}

Json number_in(const store::SafetensorsReader& file, const std::string& name) {
  const auto found = file.metadata().find(name);
  Json value = found != file.metadata().end() ? parse_json(found->second) : Json();
  if (!value.is_number()) throw Error(file.path().string() + " has no " + name);
  return value;
}

}  // namespace

void restore_model(const fs::path& checkpoint, const torch::nn::Module& model, const store::Metadata& pins) {
  const store::SafetensorsReader file(checkpoint / kModelFile);
  check_pins(file, pins, /*required=*/true,
             "resume with the data that it had (a config.before-N.toml in the run folder has any earlier "
             "settings), or submit a new run");
  std::set<std::string> known;
  for (const NamedTensor& named : state_of(model)) {
    if (!restore_tensor(file, named)) throw Error("the checkpoint has no " + named.name, kChanged);
    known.insert(named.name);
  }
  for (const auto& [name, info] : file.tensors()) {
    if (!known.contains(name)) throw Error("the model has no " + name, kChanged);
  }
}

Checkpointer::Checkpointer(const Session& session, Control& control, const torch::nn::Module& model,
                           const Optimizer& optimizer, const Callbacks& callbacks,
                           const store::Metadata& pins)
    : session_(session),
      control_(control),
      model_(model),
      optimizer_(optimizer),
      callbacks_(callbacks),
      pins_(parse_json(broadcast_text(session.world(), to_line(pins))).get<store::Metadata>()),
      copy_(
          std::make_shared<StateCopy>(session.world(), session.impl().settings.count("checkpoint.writers"))) {
  pins_["format"] = "pt";  // what Python's loaders look for
}

std::optional<Position> Checkpointer::restore() {
  const auto latest = control_.latest();
  if (!latest) return std::nullopt;
  const auto& [step, dir] = *latest;
  restore_model(dir, model_, pins_);

  const store::SafetensorsReader optimizer(dir / kOptimizerFile);
  Position position{step, number_in(optimizer, "samples")};
  restore_optimizer(optimizer, step);
  if (is_file(dir / kTrainerFile)) restore_trainer(store::SafetensorsReader(dir / kTrainerFile), position);
  return position;
}

// A parameter may have no saved state, if it was frozen until now or had another optimizer.
void Checkpointer::restore_optimizer(const store::SafetensorsReader& file, int64_t step) const {
  Strings fresh;
  for (const NamedTensor& moment : optimizer_.moments()) {
    if (!restore_tensor(file, moment)) fresh.push_back(moment.name);
  }
  for (const NamedTensor& count : optimizer_.step_counts()) {
    const std::string parameter = count.name.substr(0, count.name.rfind('.'));
    if (!restore_tensor(file, count) && file.tensors().contains(parameter + ".exp_avg"))
      count.tensor.fill_(step);
  }
  if (!fresh.empty() && session_.is_main()) {
    warn("the checkpoint lacks {} of the optimizer, such as {}; they start from zero",
         count_of(std::ssize(fresh), "tensor"), fresh.front());
  }
}

void Checkpointer::restore_trainer(const store::SafetensorsReader& file, Position& position) const {
  position.loss_scale = {number_in(file, "loss_scale"), number_in(file, "loss_scale_steps")};
  if (const int64_t seed = number_in(file, "seed"); seed != session_.seed() && session_.is_main())
    warn("the checkpoint had train.seed {}, so the order of the data changes from here on", seed);
  for (const auto& [name, callback] : callbacks_) {
    Callback::State state;
    for (const auto& [stored, info] : file.tensors()) {
      if (!stored.starts_with(name + "/")) continue;
      read_into(file, stored,
                state[stored.substr(name.size() + 1)] = at::empty(info.shape, type_in(file, stored)));
    }
    if (!state.empty()) callback->load(state);
  }
}

std::vector<StateFile> Checkpointer::files(const Position& position) const {
  NamedTensors optimizer = optimizer_.moments();
  std::ranges::copy(optimizer_.step_counts(), std::back_inserter(optimizer));
  NamedTensors callbacks;
  for (const auto& [name, callback] : callbacks_) {
    for (const auto& [key, tensor] : callback->save()) {
      if (tensor.defined()) callbacks.push_back({name + "/" + key, tensor.detach()});
    }
  }
  return {{kModelFile, state_of(model_), pins_},
          {kOptimizerFile, optimizer, {{"format", "pt"}, {"samples", to_line(position.samples)}}},
          {kTrainerFile,
           callbacks,
           {{"format", "pt"},
            {"seed", to_line(session_.seed())},
            {"loss_scale", to_line(position.loss_scale.value)},
            {"loss_scale_steps", to_line(position.loss_scale.finite_steps)}}}};
}

void Checkpointer::save(const Position& position, const std::set<std::string>& labels) {
  for (const std::string& label : labels) {
    if (!checkpoint::is_label(label))
      throw Error("a checkpoint cannot have the label '" + label + "'",
                  "use a word such as best, other than last");
  }
  const auto paused_at = Clock::now();
  control_.finish_save();
  copy_->take(files(position));
  control_.start_save(
      position.step, time_since(paused_at),
      [copy = copy_, step = position.step,
       labels = session_.is_main() ? labels : std::set<std::string>()](const fs::path& staging) {
        if (const auto name = copy->find_broken_parameter()) {
          throw protocol::Diverged(
              fmt::format("training has diverged: {} is not finite at step {}, so nothing is saved", *name,
                          step),
              "resume with a lower optimizer.lr");
        }
        copy->write(staging);
        for (const std::string& label : labels) checkpoint::add_label(staging, label);
      });
}

}  // namespace run::train
