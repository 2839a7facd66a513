#pragma once

#include <cstdint>
#include <map>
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

  bool operator==(const TensorInfo&) const = default;
};

struct TensorBytes {
  std::string name;
  TensorInfo info;
  std::string_view bytes;
};

void write_safetensors(const fs::path& path, std::vector<TensorBytes> tensors, const Metadata& metadata);

class SafetensorsReader {
 public:
  // Checks the whole header against the file's size, and throws an Error if anything is off.
  explicit SafetensorsReader(fs::path path);

  const Metadata& metadata() const { return metadata_; }
  const std::map<std::string, TensorInfo>& tensors() const { return tensors_; }

  // Reads a tensor into a buffer of exactly its size.
  void read(const std::string& name, std::span<char> buffer) const;

 private:
  struct Extent {
    uint64_t begin;
    uint64_t end;
  };
  void read_header(const std::string& text, uint64_t data_size);
  [[noreturn]] void damaged(const std::string& problem) const;

  fs::path path_;
  Fd file_;
  uint64_t data_start_ = 0;
  Metadata metadata_;
  std::map<std::string, TensorInfo> tensors_;
  std::map<std::string, Extent> extents_;
};

}  // namespace run::store
