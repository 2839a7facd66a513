#pragma once

#include <functional>

#include "store/safetensors.hpp"

namespace run::store {

constexpr const char* kSafetensorsMetadata = "__metadata__";

struct SafetensorsHeader {
  Metadata metadata;
  std::map<std::string, TensorInfo> tensors;
  std::map<std::string, ByteRange> ranges;
};

// Parses the JSON piece by piece, keeping only what the format has a place for. `more` gives the next piece,
// and an empty one at the end. Throws an Error that says what is wrong.
SafetensorsHeader parse_safetensors_header(const std::function<std::string()>& more);

// A name from a file, fit to be shown.
std::string shown_name(const std::string& name);

}  // namespace run::store
