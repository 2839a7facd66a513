// A user's own model on run::train, as in docs/training.md: it fits y = 3x.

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
    run::Trainer trainer(session, model, [&](const run::Batch& batch) {
      return torch::mse_loss(model.slope * batch.input.pow(power), batch.target);
    });
    trainer.fit(Points(), Points());
    session.print("slope " + std::to_string(model.slope.item<double>()));
  });
}
