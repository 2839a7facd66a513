#pragma once

#include "run/trainer.hpp"
#include "store/safetensors.hpp"

namespace run::train {

constexpr const char* kModelFile = "model.safetensors";

// The file itself, or the one in a checkpoint, or in a run folder's newest valid checkpoint.
fs::path weights_file(const fs::path& path);

LeftOut load_weights(torch::nn::Module& model, const store::SafetensorsReader& file, bool strict);

// A line for each kind.
std::string describe(const LeftOut& left_out);

// Throws if the file has another value for one of the pins, or, if they are `required`, none.
void check_pins(const store::SafetensorsReader& file, const store::Metadata& pins, bool required,
                const std::string& hint);

}  // namespace run::train
