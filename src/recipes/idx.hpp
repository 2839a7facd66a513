#pragma once

#include <ATen/core/Tensor.h>

#include <filesystem>

namespace run::recipes {

// Reads an IDX file of unsigned bytes, such as MNIST's, which may be gzipped. Throws a std::runtime_error for
// any other file. A wrong size in the header does not make it allocate more memory.
at::Tensor read_idx(const std::filesystem::path& path);

}  // namespace run::recipes
