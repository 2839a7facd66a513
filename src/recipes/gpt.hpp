#pragma once

#include <torch/nn/module.h>

#include <memory>
#include <vector>

#include "recipes/layers.hpp"

namespace run::recipes {

struct GptShape {
  int64_t vocabulary;
  int64_t context;
  int64_t layers;
  int64_t heads;
  int64_t width;
  double dropout;
  bool bias;
};

// GPT-2's architecture, with the input and output embeddings tied.
class Gpt : public torch::nn::Module {
 public:
  explicit Gpt(const GptShape& shape);

  // Maps [batch, time] tokens to the [batch, time, vocabulary] logits of the next token.
  at::Tensor forward(const at::Tensor& tokens) const;

  // Samples `count` tokens that follow those of the one-dimensional prompt.
  at::Tensor generate(const at::Tensor& prompt, int64_t count, double temperature);

 private:
  class Block;

  GptShape shape_;
  at::Tensor token_embedding_;
  at::Tensor position_embedding_;
  std::vector<std::shared_ptr<Block>> blocks_;
  Affine final_norm_;
};

}  // namespace run::recipes
