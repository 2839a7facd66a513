#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

#include "run/trainer.hpp"

namespace run::recipes {

// A text as tokens, one for each UTF-8 character. A byte that is part of none is a token of its own.
class Text {
 public:
  explicit Text(std::string_view bytes);

  // No text, but a token for each of the characters, in their order.
  static Text of_alphabet(std::string_view characters);

  const at::Tensor& tokens() const { return tokens_; }
  int64_t vocabulary_size() const { return std::ssize(vocabulary_); }

  // The code point of each token, as a JSON list. A stray byte B is U+DC00 + B, as in Python's
  // surrogateescape.
  std::string vocabulary_json() const;

  // Takes characters off the text, up to the first that has no token.
  std::vector<int64_t> encode(std::string_view& bytes) const;

  // Printable text: stray bytes and control characters become U+FFFD.
  std::string decode(const at::Tensor& tokens) const;

 private:
  Text() = default;

  std::vector<char32_t> vocabulary_;
  at::Tensor tokens_;
};

// Stretches of `context` tokens that start every `stride`. The target is the same stretch, one token on.
class Windows : public Dataset {
 public:
  Windows(const at::Tensor& tokens, int64_t context, int64_t stride, int64_t vocabulary)
      : windows_(tokens.unfold(0, context + 1, stride)), vocabulary_(vocabulary) {}

  int64_t size() const override { return windows_.size(0); }
  Batch get(std::span<const int64_t> indices) const override;
  bool can_read_ahead() const override { return true; }

 private:
  at::Tensor windows_;  // a view
  int64_t vocabulary_;
};

}  // namespace run::recipes
