#include "recipes/gpt.hpp"

#include <cmath>

namespace run::recipes {
namespace {

constexpr double kInitialSpread = 0.02;

Affine add_layer(torch::nn::Module& parent, const char* name, const at::Tensor& weight, bool bias) {
  const auto layer = parent.register_module(name, std::make_shared<torch::nn::Module>("Affine"));
  return {layer->register_parameter("weight", weight),
          bias ? layer->register_parameter("bias", torch::zeros({weight.size(0)})) : at::Tensor()};
}

}  // namespace

class Gpt::Block : public torch::nn::Module {
 public:
  explicit Block(const GptShape& shape) : shape_(shape) {
    const auto add = [&](const char* name, const at::Tensor& weight) {
      return add_layer(*this, name, weight, shape.bias);
    };
    const int64_t width = shape.width;
    // Layers that add to the residual stream start with smaller weights, the more of them there are.
    const double residual_spread = kInitialSpread / std::sqrt(2.0 * static_cast<double>(shape.layers));
    attention_norm_ = add("attention_norm", torch::ones({width}));
    attention_in_ = add("attention_in", torch::randn({3 * width, width}) * kInitialSpread);
    attention_out_ = add("attention_out", torch::randn({width, width}) * residual_spread);
    mlp_norm_ = add("mlp_norm", torch::ones({width}));
    mlp_in_ = add("mlp_in", torch::randn({4 * width, width}) * kInitialSpread);
    mlp_out_ = add("mlp_out", torch::randn({width, 4 * width}) * residual_spread);
  }

  at::Tensor forward(at::Tensor x) const {
    const at::Tensor qkv = norm_then_linear(x, attention_norm_, attention_in_);
    const at::Tensor mixed = causal_attention(qkv, shape_.heads, is_training() ? shape_.dropout : 0.0);
    x = x + drop(linear(mixed, attention_out_));
    const at::Tensor hidden = norm_then_linear(x, mlp_norm_, mlp_in_);
    return x + drop(gelu_then_linear(hidden, mlp_out_));
  }

 private:
  at::Tensor drop(const at::Tensor& x) const { return at::dropout(x, shape_.dropout, is_training()); }

  GptShape shape_;
  Affine attention_norm_;
  Affine attention_in_;
  Affine attention_out_;
  Affine mlp_norm_;
  Affine mlp_in_;
  Affine mlp_out_;
};

Gpt::Gpt(const GptShape& shape)
    : shape_(shape),
      token_embedding_(register_parameter("token_embedding",
                                          torch::randn({shape.vocabulary, shape.width}) * kInitialSpread)),
      position_embedding_(register_parameter("position_embedding",
                                             torch::randn({shape.context, shape.width}) * kInitialSpread)) {
  const auto list = register_module("blocks", std::make_shared<torch::nn::Module>("Blocks"));
  for (int64_t i = 0; i < shape.layers; ++i) {
    blocks_.push_back(list->register_module(std::to_string(i), std::make_shared<Block>(shape)));
  }
  final_norm_ = add_layer(*this, "final_norm", torch::ones({shape.width}), shape.bias);
}

at::Tensor Gpt::forward(const at::Tensor& tokens) const {
  at::Tensor x = at::embedding(token_embedding_, tokens) + position_embedding_.slice(0, 0, tokens.size(1));
  x = at::dropout(x, shape_.dropout, is_training());
  for (const auto& block : blocks_) x = block->forward(x);
  return norm_then_linear(x, final_norm_, {token_embedding_});
}

at::Tensor Gpt::generate(const at::Tensor& prompt, int64_t count, double temperature) {
  const torch::NoGradGuard no_grad;
  eval();
  at::Tensor tokens = prompt.to(token_embedding_.device(), at::kLong);
  for (int64_t i = 0; i < count; ++i) {
    const at::Tensor logits = forward(tokens.slice(0, -shape_.context).unsqueeze(0))[0][-1];
    const at::Tensor next = temperature < 1e-6 ? logits.argmax(0, /*keepdim=*/true)
                                               : at::multinomial(at::softmax(logits / temperature, 0), 1);
    tokens = at::cat({tokens, next});
  }
  return tokens.slice(0, prompt.size(0));
}

}  // namespace run::recipes
