// A model of your own on run::train: it tells the two arms of a spiral apart.

#include <torch/nn/modules/linear.h>

#include <run/trainer.hpp>

struct Net : torch::nn::Module {
  explicit Net(int64_t width)
      : first(register_module("first", torch::nn::Linear(2, width))),
        second(register_module("second", torch::nn::Linear(width, width))),
        head(register_module("head", torch::nn::Linear(width, 2))) {}

  at::Tensor forward(const at::Tensor& x) { return head(second(first(x).relu()).relu()); }

  torch::nn::Linear first, second, head;
};

struct Spiral : run::Dataset {
  explicit Spiral(int64_t count) : arms(torch::randint(2, {count}, at::kLong)) {
    const at::Tensor radius = 0.2 + torch::rand({count});
    const at::Tensor angle = (6 * radius) + (3.14 * arms);
    points = torch::stack({radius * angle.cos(), radius * angle.sin()}, 1);
  }

  int64_t size() const override { return arms.size(0); }
  bool can_read_ahead() const override { return true; }
  run::Batch get(std::span<const int64_t> indices) const override {
    const at::Tensor rows = torch::tensor(std::vector(indices.begin(), indices.end()));
    return {points.index_select(0, rows), arms.index_select(0, rows)};
  }

  at::Tensor arms, points;
};

int main(int argc, char** argv) {
  return run::main(argc, argv, [](run::Session& session) {
    const Spiral train(4096), validation(512), test(512);  // every rank draws the same
    Net model(session.config().get<int64_t>("model.width"));
    run::Trainer trainer(session, model, [&](const run::Batch& batch) {
      const at::Tensor logits = model.forward(batch.input);
      return run::Result{at::cross_entropy_loss(logits, batch.target),
                         {{"accuracy", logits.argmax(1).eq(batch.target).mean(at::kFloat)}}};
    });
    trainer.fit(train, validation);
    trainer.test(test);
  });
}
