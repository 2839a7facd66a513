// How long a save holds up training, and how much memory it takes. tests/bench/checkpoint.py drives it.

#include <chrono>
#include <fstream>
#include <thread>

#include "probe.hpp"

namespace probe {
namespace {

using Clock = std::chrono::steady_clock;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

double status_bytes(const std::string& field) {
  std::ifstream status("/proc/self/status");
  double kilobytes = 0;
  for (std::string word; status >> word;) {
    if (word == field) status >> kilobytes;
  }
  return kilobytes * 1024;
}

struct Nothing : run::Dataset {
  int64_t size() const override { return 64; }
  run::Batch get(std::span<const int64_t> /*indices*/) const override { return {}; }
};

// Times from the last hook of a step, after which the save comes, to the next step's loss.
struct Stopwatch : run::Callback {
  void on_start(run::Training& training) override {
    training.session.log(0, {{"bytes_before", status_bytes("VmRSS:")}});
  }
  void on_log(run::Training& training) override {
    // The save before is over by now in any real run, where saves are minutes apart.
    const std::string before = std::to_string(training.step - 1);
    const auto saved =
        training.session.run_dir() / "checkpoints" / ("step-" + std::string(8 - before.size(), '0') + before);
    while (training.step > 1 && (!std::filesystem::exists(saved) || is_pruning(saved.parent_path())))
      std::this_thread::sleep_for(std::chrono::milliseconds(100));
    std::this_thread::sleep_for(std::chrono::seconds(1));
    if (stall) training.metrics["stall_seconds"] = *stall;
    training.metrics["bytes_at_most"] = status_bytes("VmHWM:");
    training.session.world().barrier();
    start = Clock::now();
  }
  void stop() {
    if (start) stall = seconds_since(*start);
    start.reset();
  }
  static bool is_pruning(const std::filesystem::path& dir) {
    return std::ranges::any_of(std::filesystem::directory_iterator(dir), [](const auto& entry) {
      return entry.path().filename().string().starts_with('.');
    });
  }

  std::optional<Clock::time_point> start;
  std::optional<double> stall;
};

}  // namespace

// With AdamW's two moments, the state is three times the parameters.
void stall(run::Session& session) {
  torch::nn::Module model;
  const auto count = session.config().get<int64_t>("params.tensors");
  const int64_t elements = session.config().get<int64_t>("params.bytes") / 3 / 4 / count;
  for (int64_t i = 0; i < count; ++i)
    model.register_parameter("weight" + std::to_string(i), at::rand({elements}));
  const auto watch = std::make_shared<Stopwatch>();
  run::Trainer trainer(session, model, [&](const run::Batch& /*batch*/) {
    watch->stop();
    at::Tensor loss = at::zeros({}, session.device());
    for (const at::Tensor& parameter : model.parameters()) loss = loss + parameter.sum();
    return loss;
  });
  trainer.add("stopwatch", watch);
  trainer.fit(Nothing(), Nothing());
}

}  // namespace probe
