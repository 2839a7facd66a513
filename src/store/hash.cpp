#include "store/hash.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <vector>

namespace run::store {
namespace {

std::string hex(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

}  // namespace

std::string hash_bytes(std::string_view bytes) { return hex(XXH3_128bits(bytes.data(), bytes.size())); }

Digest hash_file(const fs::path& path, uint64_t offset, uint64_t limit) {
  const Fd file = open_file(path, O_RDONLY);
  XXH3_state_t state{};
  XXH3_128bits_reset(&state);
  std::vector<char> buffer(size_t{1} << 20);
  uint64_t size = 0;
  while (const size_t count = read_at(file, static_cast<off_t>(offset + size), buffer.data(),
                                      std::min<uint64_t>(buffer.size(), limit - size))) {
    XXH3_128bits_update(&state, buffer.data(), count);
    size += count;
  }
  return {size, hex(XXH3_128bits_digest(&state))};
}

}  // namespace run::store
