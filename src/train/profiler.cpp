#include "train/profiler.hpp"

#include <torch/csrc/autograd/profiler_kineto.h>

#include "base/log.hpp"
#include "train/session_impl.hpp"

namespace run::train {

Profiler::Profiler(const Session& session)
    : session_(session),
      first_(session.impl().settings.integer("train.profile_after")),
      count_(session.is_main() ? session.impl().settings.integer("train.profile_steps") : 0) {}

void Profiler::before_step() {
  namespace impl = torch::profiler::impl;
  const int64_t step = steps_++;
  if (step == first_ + count_) flush();
  if (step != first_ || count_ == 0) return;
  const impl::ProfilerConfig config(impl::ProfilerState::KINETO, /*report_input_shapes=*/true);
  std::set<impl::ActivityType> activities{impl::ActivityType::CPU};
  if (session_.device().is_cuda()) activities.insert(impl::ActivityType::CUDA);
  torch::autograd::profiler::prepareProfiler(config, activities);
  torch::autograd::profiler::enableProfiler(config, activities);
  tracing_ = true;
}

// NOLINTNEXTLINE(bugprone-exception-escape): fmt throws for a bad format, and this one is checked
void Profiler::flush() noexcept {
  if (!std::exchange(tracing_, false)) return;
  try {
    const auto busy = session_.busy(std::chrono::minutes(10));
    const fs::path file = session_.impl().folder.profile(session_.impl().attempt);
    const auto trace = torch::autograd::profiler::disableProfiler();
    session_.save(file, [&](const fs::path& draft) { trace->save(draft); });
    session_.print("the trace is in " + file.string());
  } catch (const std::exception& error) {
    warn("cannot write the trace: {}", error.what());
  }
}

}  // namespace run::train
