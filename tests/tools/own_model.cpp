// A user's own model on run::train, as in docs/library.md: it fits y = 3x.

#include <thread>

#include "run/trainer.hpp"

namespace {

struct Line : torch::nn::Module {
  at::Tensor slope = register_parameter("slope", torch::zeros({1}));
};

struct Points : run::Dataset {
  int64_t size() const override { return 64; }
  run::Batch get(std::span<const int64_t> indices) const override {
    const at::Tensor x = torch::tensor(at::IntArrayRef(indices.data(), indices.size())) / 64.0;
    return {x, 3 * x};
  }
};

}  // namespace

int main(int argc, char** argv) {
  return run::main(argc, argv, [](run::Session& session) {
    Line model;
    const int power = session.config().get("model.power", 1);
    int delay = session.config().get("model.delay", 0);
    run::Trainer trainer(session, model, [&](const run::Batch& batch) {
      // A slow first batch, as when a model is compiled.
      const auto busy = session.busy(std::chrono::hours(1));
      std::this_thread::sleep_for(std::chrono::seconds(std::exchange(delay, 0)));
      return torch::mse_loss(model.slope * batch.input.pow(power), batch.target);
    });
    trainer.fit(Points(), Points());
    session.print("slope " + std::to_string(model.slope.item<double>()));
  });
}
