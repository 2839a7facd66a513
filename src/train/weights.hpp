#pragma once

#include "run/trainer.hpp"
#include "store/safetensors.hpp"

namespace run::train {

constexpr const char* kModelFile = "model.safetensors";

// Returns the path itself if it is a file, or else the weights in a checkpoint or in a run folder's newest
// valid checkpoint.
fs::path weights_file(const fs::path& path);

LeftOut load_weights(torch::nn::Module& model, const store::SafetensorsReader& file, bool strict);

// Returns a line for each kind of mismatch.
std::string describe(const LeftOut& left_out);

// Throws if the file has a different value for one of the pins, or lacks one while they are `required`.
void check_pins(const store::SafetensorsReader& file, const store::Metadata& pins, bool required,
                const std::string& hint);

}  // namespace run::train
