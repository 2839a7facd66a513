#include "store/hash.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <memory>

namespace run::store {
namespace {

std::string hex(XXH128_hash_t hash) { return fmt::format("{:016x}{:016x}", hash.high64, hash.low64); }

}  // namespace

std::string hash_bytes(std::string_view bytes) { return hex(XXH3_128bits(bytes.data(), bytes.size())); }

Digest hash_file(const fs::path& path) {
  return hash_with_parts(open_file(path, O_RDONLY), {}, [] {}).whole;
}

DigestWithParts hash_with_parts(const Fd& file, const std::vector<uint64_t>& part_ends,
                                const std::function<void()>& on_read) {
  constexpr uint64_t kBufferSize = uint64_t{256} << 10;
  const auto buffer = std::make_unique_for_overwrite<std::array<char, kBufferSize>>();
  XXH3_state_t whole{};
  XXH3_state_t part{};
  XXH3_128bits_reset(&whole);
  XXH3_128bits_reset(&part);
  Strings parts;
  uint64_t size = 0;
  while (true) {
    const bool is_in_part = parts.size() < part_ends.size();
    const uint64_t wanted = is_in_part ? std::min(kBufferSize, part_ends[parts.size()] - size) : kBufferSize;
    const size_t count = read_at(file, static_cast<off_t>(size), buffer->data(), wanted);
    size += count;
    on_read();
    XXH3_128bits_update(&whole, buffer->data(), count);
    if (is_in_part) XXH3_128bits_update(&part, buffer->data(), count);
    if (count < wanted) return {{size, hex(XXH3_128bits_digest(&whole))}, parts};
    if (is_in_part && size == part_ends[parts.size()]) {
      parts.push_back(hex(XXH3_128bits_digest(&part)));
      XXH3_128bits_reset(&part);
    }
  }
}

}  // namespace run::store
