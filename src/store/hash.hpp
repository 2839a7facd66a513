#pragma once

#include <cstdint>
#include <functional>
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

Digest hash_file(const fs::path& path);

struct DigestWithParts {
  Digest whole;
  Strings parts;
};

// Reads the file once, and also hashes the consecutive byte ranges that end at `part_ends`. It leaves out the
// parts that the file is too short for. It calls `on_read` after each read.
DigestWithParts hash_with_parts(const Fd& file, const std::vector<uint64_t>& part_ends,
                                const std::function<void()>& on_read);

}  // namespace run::store
