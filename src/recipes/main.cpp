// run-train: the built-in recipes, written against the public headers alone.

#include <ATen/ops/full.h>

#include <cstdlib>

#include "recipes/recipes.hpp"

namespace {

// `run doctor --live` runs this.
void try_all_reduce(run::Session& session) {
  const int ranks = session.world_size();
  const at::Tensor sum =
      at::full({1 << 18}, session.rank() + 1, at::TensorOptions(at::kLong).device(session.device()));
  session.world().all_reduce(sum);
  if (!sum.eq(int64_t{ranks} * (ranks + 1) / 2).all().item<bool>())
    throw std::runtime_error("the all-reduce gave a wrong sum");
  session.print("all-reduce: " + std::to_string(ranks) + " ranks agree, with LibTorch on " +
                session.device().str() + ", backend " + std::string(session.world().backend()));
}

}  // namespace

int main(int argc, char** argv) {
  if (std::getenv("RUN_ALL_REDUCE") != nullptr) return run::main(argc, argv, try_all_reduce);
  return run::main(argc, argv, [](run::Session& session) {
    const bool gpt = session.config().get<std::string>("train.recipe") == "gpt";
    (gpt ? run::recipes::train_gpt : run::recipes::train_classifier)(session);
  });
}
