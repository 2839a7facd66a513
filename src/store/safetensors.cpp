#include "store/safetensors.hpp"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "base/error.hpp"
#include "base/json.hpp"

namespace run::store {
namespace {

static_assert(std::endian::native == std::endian::little, "safetensors is little-endian");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // the format's own limit
constexpr const char* kMetadata = "__metadata__";

// 0 for an unknown type.
uint64_t element_size(const std::string& dtype) {
  static const std::map<std::string, uint64_t> kSizes{{"F64", 8}, {"F32", 4}, {"F16", 2}, {"BF16", 2},
                                                      {"I64", 8}, {"I32", 4}, {"I16", 2}, {"I8", 1},
                                                      {"U8", 1},  {"BOOL", 1}};
  const auto found = kSizes.find(dtype);
  return found != kSizes.end() ? found->second : 0;
}

std::optional<uint64_t> byte_size(const TensorInfo& info) {
  uint64_t size = element_size(info.dtype);
  if (size == 0) return std::nullopt;
  for (const int64_t extent : info.shape) {
    if (extent < 0 || __builtin_mul_overflow(size, static_cast<uint64_t>(extent), &size)) return std::nullopt;
  }
  return size;
}

}  // namespace

void write_safetensors(const fs::path& path, std::vector<TensorBytes> tensors, const Metadata& metadata) {
  // Widest elements first, so that every tensor is aligned when the file is mapped.
  std::ranges::stable_sort(tensors, std::greater(),
                           [](const TensorBytes& t) { return element_size(t.info.dtype); });
  nlohmann::json header{{kMetadata, metadata}};
  uint64_t offset = 0;
  for (const auto& [name, info, bytes] : tensors) {
    if (byte_size(info) != bytes.size()) throw Error("tensor " + name + " does not fit its type and shape");
    if (header.contains(name)) throw Error("two tensors are named " + name);
    header[name] = {
        {"dtype", info.dtype}, {"shape", info.shape}, {"data_offsets", {offset, offset + bytes.size()}}};
    offset += bytes.size();
  }
  std::string text = header.dump();
  text.append((8 - (text.size() % 8)) % 8, ' ');
  const auto length = std::bit_cast<std::array<char, 8>>(uint64_t{text.size()});

  const Fd file = open_file(path, O_WRONLY | O_CREAT | O_TRUNC);
  const auto put = [&](std::string_view bytes) {
    if (!write_all(file.get(), bytes)) throw_errno("cannot write " + path.string());
  };
  put({length.data(), length.size()});
  put(text);
  for (const TensorBytes& tensor : tensors) put(tensor.bytes);
  // NFS reports a full quota only now, and perhaps only to the descriptor that wrote.
  if (fsync(file.get()) != 0) throw_errno("cannot write " + path.string());
}

SafetensorsReader::SafetensorsReader(fs::path path)
    : path_(std::move(path)), file_(open_file(path_, O_RDONLY)) {
  const auto file_size = static_cast<uint64_t>(size_of(file_));
  std::array<char, 8> prefix{};
  if (read_at(file_, 0, prefix.data(), prefix.size()) != prefix.size()) damaged("it is too short");
  const auto length = std::bit_cast<uint64_t>(prefix);
  if (length > kMaxHeaderBytes || length > file_size - prefix.size())
    damaged("its header is longer than the file");
  data_start_ = prefix.size() + length;
  std::string text(length, ' ');
  read_at(file_, prefix.size(), text.data(), text.size());
  try {
    read_header(text, file_size - data_start_);
  } catch (const nlohmann::json::exception&) {
    damaged("its header is not as the format has it");
  }
}

void SafetensorsReader::read_header(const std::string& text, uint64_t data_size) {
  const auto header = nlohmann::json::parse(text, [&](int depth, auto /*event*/, const auto& /*value*/) {
    if (depth > 3) damaged("its header nests too deep");
    return true;
  });
  if (!header.is_object()) damaged("its header is not a table");
  for (const auto& [name, entry] : header.items()) {
    if (name == kMetadata) {
      if (!entry.is_null()) metadata_ = entry.get<Metadata>();
      continue;
    }
    const auto& shape = entry.at("shape");
    const auto& offsets = entry.at("data_offsets");
    const auto is_count = [](const nlohmann::json& value) { return value.is_number_unsigned(); };
    if (!std::ranges::all_of(shape, is_count) || !std::ranges::all_of(offsets, is_count))
      damaged(name + " has a bad size");
    const TensorInfo info{entry.at("dtype"), shape};
    const Extent extent{offsets.at(0), offsets.at(1)};
    if (extent.begin > extent.end || extent.end > data_size) damaged(name + " lies outside the file");
    if (byte_size(info) != extent.end - extent.begin) damaged(name + " does not fit its type and shape");
    tensors_.emplace(name, info);
    extents_.emplace(name, extent);
  }
}

void SafetensorsReader::read(const std::string& name, std::span<char> buffer) const {
  const Extent& extent = extents_.at(name);
  if (buffer.size() != extent.end - extent.begin)
    throw Error("the buffer for tensor " + name + " has the wrong size");
  const auto offset = static_cast<off_t>(data_start_ + extent.begin);
  if (read_at(file_, offset, buffer.data(), buffer.size()) != buffer.size()) damaged("it was cut short");
}

void SafetensorsReader::damaged(const std::string& problem) const {
  throw Error(path_.string() + " is not a sound safetensors file: " + problem);
}

}  // namespace run::store
