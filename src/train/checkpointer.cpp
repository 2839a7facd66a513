#include "train/checkpointer.hpp"

#include <ATen/ops/full.h>
#include <fmt/format.h>

#include "base/error.hpp"
#include "store/checkpoints.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

constexpr const char* kModelFile = "model.safetensors";
constexpr const char* kOptimizerFile = "optimizer.safetensors";

}  // namespace

Checkpointer::Checkpointer(Session& session, NamedTensors model, NamedTensors optimizer,
                           store::Metadata pinned)
    : session_(session),
      model_(std::move(model)),
      optimizer_(std::move(optimizer)),
      pinned_(std::move(pinned)) {
  pinned_["format"] = "pt";  // what Python's loaders look for
}

std::optional<Position> Checkpointer::restore() const {
  const store::RunFolder& folder = session_.impl().folder;
  const int64_t newest = session_.is_main() ? store::newest_checkpoint(folder).value_or(-1) : -1;
  const at::Tensor choice = at::full({1}, newest, at::TensorOptions(session_.device()).dtype(at::kLong));
  session_.world().broadcast(choice);
  const auto step = choice.item<int64_t>();
  if (step < 0) return std::nullopt;

  const fs::path dir = store::checkpoint_dir(folder, step);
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
  return Position{step, *samples};
}

void Checkpointer::save(const Position& position) const {
  if (!session_.is_main()) return;
  check_finite(position.step);
  const Session::Impl& run = session_.impl();
  const fs::path staging = store::stage_checkpoint(run.folder, run.attempt, position.step);
  try {
    save_tensors(staging / kModelFile, model_, pinned_);
    save_tensors(staging / kOptimizerFile, optimizer_,
                 {{"format", "pt"}, {"samples", std::to_string(position.samples)}});
    store::commit_checkpoint(run.folder, run.attempt, position.step, run.settings.count("checkpoint.keep"));
  } catch (const std::exception&) {
    std::error_code ignored;
    fs::remove_all(staging, ignored);  // the disk may be full
    throw;
  }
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
