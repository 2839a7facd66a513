#pragma once

#include <fcntl.h>

#include "base/files.hpp"

namespace run::metrics {

// Reads a file that another process appends to, perhaps on another node.
class GrowingFile {
 public:
  GrowingFile(fs::path path, off_t offset) : path_(std::move(path)), offset_(offset) {}

  off_t offset() const { return offset_; }

  // Returns the next piece of the file, which is empty if nothing is new or the file does not exist yet.
  std::string read_more() {
    constexpr off_t kPiece = off_t{1} << 20;
    // NFS shows what another node has written only after the file is opened again.
    const Fd file(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
    if (!file) return "";
    std::string piece(static_cast<size_t>(std::clamp<off_t>(size_of(file) - offset_, 0, kPiece)), '\0');
    piece.resize(read_at(file, offset_, piece.data(), piece.size()));
    offset_ += std::ssize(piece);
    return piece;
  }

 private:
  fs::path path_;
  off_t offset_;
};

}  // namespace run::metrics
