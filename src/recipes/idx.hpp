#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

namespace run::recipes {

// The unsigned bytes of an IDX file, as MNIST's are, gzipped or not. Throws a std::runtime_error for any
// other file, and takes no more memory than what is really in it needs.
at::Tensor read_idx(const std::filesystem::path& path);

}  // namespace run::recipes
