#include "store/safetensors.hpp"

#include <fcntl.h>

#include <algorithm>
#include <bit>
#include <numeric>

#include "base/error.hpp"
#include "base/json.hpp"
#include "store/safetensors_header.hpp"

namespace run::store {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
using Length = std::array<char, 8>;

// Returns 0 for an unknown type.
uint64_t element_bits(const std::string& dtype) {
  static const std::map<std::string, uint64_t> kBits{
      {"F64", 64},    {"F32", 32},    {"F16", 16},    {"BF16", 16},   {"C64", 64},
      {"I64", 64},    {"I32", 32},    {"I16", 16},    {"I8", 8},      {"U64", 64},
      {"U32", 32},    {"U16", 16},    {"U8", 8},      {"BOOL", 8},    {"F8_E4M3", 8},
      {"F8_E5M2", 8}, {"F8_E8M0", 8}, {"F6_E2M3", 6}, {"F6_E3M2", 6}, {"F4", 4}};
  const auto found = kBits.find(dtype);
  return found != kBits.end() ? found->second : 0;
}

}  // namespace

std::optional<uint64_t> TensorInfo::byte_size() const {
  uint64_t bits = element_bits(dtype);
  if (bits == 0) return std::nullopt;
  for (const int64_t extent : shape) {
    if (extent < 0 || __builtin_mul_overflow(bits, static_cast<uint64_t>(extent), &bits)) return std::nullopt;
  }
  return bits % 8 == 0 ? std::optional(bits / 8) : std::nullopt;
}

SafetensorsLayout lay_out_safetensors(const std::vector<std::pair<std::string, TensorInfo>>& tensors,
                                      const Metadata& metadata) {
  // Widest elements first, so that every tensor is aligned when the file is mapped.
  std::vector<size_t> order(tensors.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(),
                           [&](size_t i) { return element_bits(tensors[i].second.dtype); });

  SafetensorsLayout layout{.tensors = std::vector<ByteRange>(tensors.size())};
  nlohmann::json header{{kSafetensorsMetadata, metadata}};
  for (const size_t index : order) {
    const auto& [name, info] = tensors[index];
    const auto size = info.byte_size();
    if (!size) throw Error("tensor " + name + " has a type or shape that safetensors cannot hold");
    if (header.contains(name)) throw Error("two tensors are named " + name);
    layout.tensors[index] = {layout.size, layout.size + *size};
    header[name] = {
        {"dtype", info.dtype}, {"shape", info.shape}, {"data_offsets", {layout.size, layout.size + *size}}};
    layout.size += *size;
  }
  std::string text = header.dump();
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const auto length = std::bit_cast<Length>(uint64_t{text.size()});
  layout.head = std::string(length.begin(), length.end()) + text;
  layout.size += layout.head.size();
  for (ByteRange& range : layout.tensors)
    range = {range.begin + layout.head.size(), range.end + layout.head.size()};
  return layout;
}

// Without O_NONBLOCK, opening a named pipe would block.
SafetensorsReader::SafetensorsReader(fs::path path)
    : path_(std::move(path)), file_(open_file(path_, O_RDONLY | O_NONBLOCK)) {
  if (!is_file(path_)) throw_invalid("it is not a regular file");
  const auto file_size = static_cast<uint64_t>(size_of(file_));
  Length prefix{};
  if (read_at(file_, 0, prefix.data(), prefix.size()) != prefix.size()) throw_invalid("it is too short");
  const std::string_view start(prefix.data(), prefix.size());
  const auto length = std::bit_cast<uint64_t>(prefix);
  if (length > kMaxHeaderBytes && start.starts_with("PK\3\4"))
    throw_invalid("it is a zip archive, as torch.save writes; save it with safetensors.torch.save_file");
  if (start == "version ") throw_invalid("it is text, perhaps a Git LFS pointer");
  if (length > file_size - prefix.size()) throw_invalid("its header is longer than the file");
  if (length > kMaxHeaderBytes) throw_invalid("its header is longer than the format allows");
  data_start_ = prefix.size() + length;
  read_header();
  check_ranges(file_size - data_start_);
}

void SafetensorsReader::read_header() {
  uint64_t offset = sizeof(Length);
  const auto read_chunk = [&] {
    std::string chunk(std::min<uint64_t>(data_start_ - offset, 65536), ' ');
    chunk.resize(read_at(file_, static_cast<off_t>(offset), chunk.data(), chunk.size()));
    offset += chunk.size();
    return chunk;
  };
  try {
    header_ = parse_safetensors_header(read_chunk);
  } catch (const Error& error) {
    throw_invalid(error.what());
  }
}

// The tensors must fill the rest of the file, without a gap or an overlap.
void SafetensorsReader::check_ranges(uint64_t data_size) const {
  std::vector<std::pair<uint64_t, uint64_t>> sorted;
  for (const auto& [name, range] : header_.ranges) {
    const TensorInfo& info = header_.tensors.at(name);
    if (element_bits(info.dtype) == 0)
      throw_invalid(shown_name(name) + " has the unknown type '" + shown_name(info.dtype) + "'");
    if (range.end > data_size)
      throw_invalid(shown_name(name) + " lies outside the file, which may be cut short");
    if (info.byte_size() != range.size())
      throw_invalid(shown_name(name) + " does not fit its type and shape");
    sorted.emplace_back(range.begin, range.end);
  }
  std::ranges::sort(sorted);
  sorted.emplace_back(data_size, data_size);
  uint64_t filled = 0;
  for (const auto& [begin, end] : sorted) {
    if (begin != filled)
      throw_invalid(begin < filled ? "its tensors overlap" : "it has bytes that belong to no tensor");
    filled = end;
  }
}

void SafetensorsReader::read(const std::string& name, std::span<char> buffer) const {
  const ByteRange& range = header_.ranges.at(name);
  if (buffer.size() != range.size()) throw Error("the buffer for tensor " + name + " has the wrong size");
  const auto offset = static_cast<off_t>(data_start_ + range.begin);
  if (read_at(file_, offset, buffer.data(), buffer.size()) != buffer.size())
    throw_invalid("it was cut short");
}

void SafetensorsReader::throw_invalid(const std::string& problem) const {
  throw Error(path_.string() + " is not a valid safetensors file: " + problem, "copy or save it again");
}

}  // namespace run::store
