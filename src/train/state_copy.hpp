#pragma once

#include <memory>

#include "train/tensors.hpp"

namespace run::train {

struct StateFile {
  std::string name;
  NamedTensors tensors;
  store::Metadata metadata;
};

// A copy in host memory of this rank's byte range of each checkpoint file. Together, the ranks hold one copy
// of the state.
class StateCopy {
 public:
  StateCopy(Group world, int writers) : world_(std::move(world)), writers_(writers) {}

  // Allocates the memory now, so that the first copy is as fast as the others.
  void reserve(const std::vector<StateFile>& files);

  // All ranks call it, with the same state.
  void take(const std::vector<StateFile>& files);

  // These may be called from another thread, while training goes on.
  std::optional<std::string> find_broken_parameter() const;  // one that is not finite
  void write(const fs::path& dir) const;

 private:
  struct Part {
    std::string file;
    store::SafetensorsLayout layout;
    ByteRange range;
    int64_t offset;  // in the buffer
  };

  void copy(const Part& part, const NamedTensors& tensors);

  Group world_;
  int writers_;
  at::Tensor buffer_;
  std::shared_ptr<void> pinned_;
  std::vector<Part> parts_;
  NamedTensors parameters_;  // views of the buffer
};

}  // namespace run::train
