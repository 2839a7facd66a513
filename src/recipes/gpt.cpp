#include "recipes/gpt.hpp"

#include <cmath>

#include "recipes/layers.hpp"

namespace run::recipes {
namespace {

constexpr double kInitialSpread = 0.02;

}  // namespace

class Gpt::Linear : public torch::nn::Module {
 public:
  Linear(int64_t inputs, int64_t outputs, bool bias, double spread)
      : weight_(register_parameter("weight", torch::randn({outputs, inputs}) * spread)) {
    if (bias) bias_ = register_parameter("bias", torch::zeros({outputs}));
  }

  at::Tensor forward(const at::Tensor& x) const { return at::linear(x, weight_, bias_); }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

class Gpt::Norm : public torch::nn::Module {
 public:
  explicit Norm(const GptShape& shape) : weight_(register_parameter("weight", torch::ones({shape.width}))) {
    if (shape.bias) bias_ = register_parameter("bias", torch::zeros({shape.width}));
  }

  at::Tensor forward(const at::Tensor& x) const { return at::layer_norm(x, weight_.sizes(), weight_, bias_); }

 private:
  at::Tensor weight_;
  at::Tensor bias_;
};

class Gpt::Block : public torch::nn::Module {
 public:
  explicit Block(const GptShape& shape) : shape_(shape) {
    const auto linear = [&](const char* name, int64_t inputs, int64_t outputs, double spread) {
      return register_module(name, std::make_shared<Linear>(inputs, outputs, shape.bias, spread));
    };
    // What adds to the residual stream starts smaller, by the number of additions.
    const double residual_spread = kInitialSpread / std::sqrt(2.0 * static_cast<double>(shape.layers));
    attention_norm_ = register_module("attention_norm", std::make_shared<Norm>(shape));
    attention_in_ = linear("attention_in", shape.width, 3 * shape.width, kInitialSpread);
    attention_out_ = linear("attention_out", shape.width, shape.width, residual_spread);
    mlp_norm_ = register_module("mlp_norm", std::make_shared<Norm>(shape));
    mlp_in_ = linear("mlp_in", shape.width, 4 * shape.width, kInitialSpread);
    mlp_out_ = linear("mlp_out", 4 * shape.width, shape.width, residual_spread);
  }

  at::Tensor forward(at::Tensor x) const {
    x = x + drop(attention_out_->forward(attend(attention_norm_->forward(x))));
    return x + drop(mlp_out_->forward(recipes::gelu(mlp_in_->forward(mlp_norm_->forward(x)))));
  }

 private:
  at::Tensor attend(const at::Tensor& x) const {
    return causal_attention(attention_in_->forward(x), shape_.heads, is_training() ? shape_.dropout : 0.0);
  }

  at::Tensor drop(const at::Tensor& x) const { return at::dropout(x, shape_.dropout, is_training()); }

  GptShape shape_;
  std::shared_ptr<Norm> attention_norm_;
  std::shared_ptr<Linear> attention_in_;
  std::shared_ptr<Linear> attention_out_;
  std::shared_ptr<Norm> mlp_norm_;
  std::shared_ptr<Linear> mlp_in_;
  std::shared_ptr<Linear> mlp_out_;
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
  final_norm_ = register_module("final_norm", std::make_shared<Norm>(shape));
}

at::Tensor Gpt::forward(const at::Tensor& tokens) const {
  at::Tensor x = at::embedding(token_embedding_, tokens) + position_embedding_.slice(0, 0, tokens.size(1));
  x = at::dropout(x, shape_.dropout, is_training());
  for (const auto& block : blocks_) x = block->forward(x);
  return at::linear(final_norm_->forward(x), token_embedding_);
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
