#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// Reads the files that nanoGPT's prepare.py scripts write. Any other file causes a std::runtime_error.
namespace run::recipes {

// Maps the file's 16-bit tokens into memory, read-only.
at::Tensor map_tokens(const std::filesystem::path& file);

struct TokenMeta {
  std::optional<int64_t> vocabulary;
  std::string characters;  // one for each token, in their order; empty if the tokens are not characters
};

// Reads "vocab_size" and "itos" from a meta.pkl. It parses numbers, strings and dictionaries, and runs no
// code.
TokenMeta read_meta(std::string_view pickle);

}  // namespace run::recipes
