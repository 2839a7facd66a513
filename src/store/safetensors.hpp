#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "base/files.hpp"

// The safetensors container: a JSON header, then the tensors' bytes. It knows nothing of LibTorch.
namespace run::store {

using Metadata = std::map<std::string, std::string>;

struct TensorInfo {
  std::string dtype;  // "F32", "BF16", "I64", ...
  std::vector<int64_t> shape;

  // Returns nothing if the type is unknown, or if the shape gives no valid number of bytes.
  std::optional<uint64_t> byte_size() const;
  bool operator==(const TensorInfo&) const = default;
};

// The layout of a file that is about to be written.
struct SafetensorsLayout {
  std::string head;                // the file's first bytes
  std::vector<ByteRange> tensors;  // in the order given
  uint64_t size = 0;
};

SafetensorsLayout lay_out_safetensors(const std::vector<std::pair<std::string, TensorInfo>>& tensors,
                                      const Metadata& metadata);

struct SafetensorsHeader {
  Metadata metadata;
  std::map<std::string, TensorInfo> tensors;
  std::map<std::string, ByteRange> ranges;  // counted from the end of the header
};

class SafetensorsReader {
 public:
  // Checks the whole header against the file, and throws an Error if anything is wrong. It never allocates
  // memory according to a size that the file claims.
  explicit SafetensorsReader(fs::path path);

  const fs::path& path() const { return path_; }
  const Metadata& metadata() const { return header_.metadata; }
  const std::map<std::string, TensorInfo>& tensors() const { return header_.tensors; }

  // Reads a tensor into a buffer of exactly its size.
  void read(const std::string& name, std::span<char> buffer) const;

 private:
  void read_header();
  void check_ranges(uint64_t data_size) const;
  [[noreturn]] void throw_invalid(const std::string& problem) const;

  fs::path path_;
  Fd file_;
  uint64_t data_start_ = 0;
  SafetensorsHeader header_;
};

}  // namespace run::store
