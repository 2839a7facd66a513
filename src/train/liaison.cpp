#include "train/liaison.hpp"

#include <ATen/ops/full.h>

#include "store/checkpoints.hpp"
#include "train/session_impl.hpp"

namespace run::train {

Liaison::Liaison(Session& session) : session_(session) {
  const Session::Impl& run = session.impl();
  if (run.worker) stepper_.emplace(*run.worker);
  if (run.settings.value("checkpoint.every").is_string())
    save_after_ = run.settings.duration("checkpoint.every");
}

std::optional<int64_t> Liaison::latest() const {
  const Session::Impl& run = session_.impl();
  if (run.worker) return protocol::ask_latest(*run.worker);
  const int64_t newest = session_.is_main() ? store::newest_checkpoint(run.folder).value_or(-1) : -1;
  const at::Tensor choice = at::full({1}, newest, at::TensorOptions(session_.device()).dtype(at::kLong));
  session_.world().broadcast(choice);
  const auto step = choice.item<int64_t>();
  return step >= 0 ? std::optional(step) : std::nullopt;
}

protocol::Now Liaison::step(int64_t step) {
  if (stepper_) return stepper_->step(step);
  // Only the main rank writes, so only its clock counts.
  return {.checkpoint = save_after_ && Clock::now() - saved_at_ >= *save_after_};
}

void Liaison::alive() const {
  if (stepper_) stepper_->alive();
}

void Liaison::save(int64_t step, const std::function<void(const fs::path&)>& write) {
  const Session::Impl& run = session_.impl();
  if (run.worker) {
    return protocol::save_together(*run.worker, step, [&](const fs::path& staging) {
      if (session_.is_main()) write(staging);
    });
  }
  if (!session_.is_main()) return;
  try {
    write(store::stage_checkpoint(run.folder, run.attempt, step));
    store::commit_checkpoint(run.folder, run.attempt, step, run.settings.count("checkpoint.keep"));
  } catch (const std::exception&) {
    store::discard_staged(run.folder, run.attempt);  // the disk may be full
    throw;
  }
  saved_at_ = Clock::now();
}

}  // namespace run::train
