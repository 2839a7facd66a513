#pragma once

#include <ATen/core/Tensor.h>

#include <string>
#include <string_view>
#include <vector>

#include "run/trainer.hpp"

namespace run::recipes {

// A text as tokens, one for each UTF-8 character. A byte that is not valid UTF-8 is a token of its own.
class Text {
 public:
  explicit Text(std::string_view bytes);

  // Makes an empty text whose vocabulary is these characters, in their order.
  static Text of_alphabet(std::string_view characters);

  const at::Tensor& tokens() const { return tokens_; }
  int64_t vocabulary_size() const { return std::ssize(vocabulary_); }

  // The code point of each token, as a JSON list. A stray byte B is U+DC00 + B, as in Python's
  // surrogateescape.
  std::string vocabulary_json() const;

  // Removes characters from the start of `bytes` and returns their tokens. It stops at the first character
  // that has no token.
  std::vector<int64_t> encode(std::string_view& bytes) const;

  // Returns printable text, in which invalid bytes and control characters become U+FFFD.
  std::string decode(const at::Tensor& tokens) const;

 private:
  Text() = default;

  std::vector<char32_t> vocabulary_;
  at::Tensor tokens_;
};

// Windows of `context` tokens that start every `stride` tokens. The target is the window moved on by one
// token.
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
