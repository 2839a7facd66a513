#pragma once

#include <functional>

#include "store/safetensors.hpp"

namespace run::store {

constexpr const char* kSafetensorsMetadata = "__metadata__";

// Parses the JSON in chunks, and keeps only the fields that the format defines. `read_chunk` returns the next
// chunk, or an empty string at the end. Throws an Error that says what is wrong.
SafetensorsHeader parse_safetensors_header(const std::function<std::string()>& read_chunk);

// Escapes and shortens a name from a file, so that it is safe to print.
std::string shown_name(const std::string& name);

}  // namespace run::store
