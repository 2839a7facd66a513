#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

// The files that nanoGPT's prepare.py scripts write. These throw a std::runtime_error for one that is not.
namespace run::recipes {

// The file's 16-bit tokens, mapped into memory and not to be written to.
at::Tensor map_tokens(const std::filesystem::path& file);

struct TokenMeta {
  std::optional<int64_t> vocabulary;
  std::string characters;  // one for each token, in their order; empty if the tokens are not characters
};

// "vocab_size" and "itos" of a meta.pkl. It reads numbers, text and dictionaries, and runs nothing.
TokenMeta read_meta(std::string_view pickle);

}  // namespace run::recipes
