#pragma once

#include <cstdint>
#include <limits>
#include <string>
#include <string_view>

#include "base/files.hpp"

// XXH3-128, as 32 hex digits.
namespace run::store {

struct Digest {
  uint64_t size = 0;
  std::string hash;

  bool operator==(const Digest&) const = default;
};

std::string hash_bytes(std::string_view bytes);

// Hashes at most `limit` bytes, starting at `offset`.
Digest hash_file(const fs::path& path, uint64_t offset = 0,
                 uint64_t limit = std::numeric_limits<uint64_t>::max());

}  // namespace run::store
