#include "train/checkpointer.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "store/checkpoints.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kOptimizerFile = "optimizer.safetensors";

}  // namespace

Checkpointer::Checkpointer(Session& session, Liaison& liaison, NamedTensors model, NamedTensors optimizer,
                           store::Metadata pinned)
    : session_(session),
      liaison_(liaison),
      model_(std::move(model)),
      optimizer_(std::move(optimizer)),
      pinned_(std::move(pinned)) {
  pinned_["format"] = "pt";  // what Python's loaders look for
}

std::optional<Position> Checkpointer::restore() const {
  const auto step = liaison_.latest();
  if (!step) return std::nullopt;

  const fs::path dir = store::checkpoint_dir(session_.impl().folder, *step);
  const store::SafetensorsReader model(dir / kModelFile);
  for (const auto& [name, value] : pinned_) {
    const auto stored = model.metadata().find(name);
    if (stored != model.metadata().end() && stored->second == value) continue;
    throw Error(fmt::format("{} was trained with another {}", dir.string(), name),
                "resume with the data that it had (a config.before-N.toml in the run folder has any earlier "
                "settings), or submit a new run");
  }
  load_tensors(model, model_);
  const store::SafetensorsReader optimizer(dir / kOptimizerFile);
  load_tensors(optimizer, optimizer_);
  const auto found = optimizer.metadata().find("samples");
  const auto samples = found != optimizer.metadata().end() ? parse_count(found->second) : std::nullopt;
  if (!samples) throw Error((dir / kOptimizerFile).string() + " does not say how many samples were seen");
  return Position{*step, *samples};
}

void Checkpointer::save(const Position& position) const {
  if (session_.is_main()) check_finite(position.step);
  liaison_.save(position.step, [&](const fs::path& staging) {
    save_tensors(staging / kModelFile, model_, pinned_);
    save_tensors(staging / kOptimizerFile, optimizer_,
                 {{"format", "pt"}, {"samples", std::to_string(position.samples)}});
  });
}

void Checkpointer::check_finite(int64_t step) const {
  // Buffers are left out: a mask may hold infinities on purpose.
  for (const auto& [name, tensor] : model_) {
    if (!tensor.requires_grad() || tensor.isfinite().all().item<bool>()) continue;
    throw Error(
        fmt::format("training has diverged: {} is not finite at step {}, so nothing is saved", name, step),
        "resume with a lower optimizer.lr");
  }
}

}  // namespace run::train
