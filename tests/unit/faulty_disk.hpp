#pragma once

#include <cstdint>

namespace run {

// While it lives, the file operations of this thread fail from a chosen one on. The linker sends the calls of
// our own code through it; see tests/CMakeLists.txt.
class FaultyDisk {
 public:
  enum class Kind : uint8_t {
    kError,  // one operation fails with EIO
    kCrash,  // that one and all later ones fail, so the disk stays as a killed process would leave it
  };

  FaultyDisk(Kind kind, int operations_before);
  FaultyDisk(const FaultyDisk&) = delete;
  FaultyDisk& operator=(const FaultyDisk&) = delete;
  ~FaultyDisk();

  bool has_struck() const { return count_ > operations_before_; }

  // Counts an operation, and returns whether it is to fail.
  bool strikes();

 private:
  Kind kind_;
  int operations_before_;
  int count_ = 0;
};

}  // namespace run
