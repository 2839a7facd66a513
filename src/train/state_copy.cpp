#include "train/state_copy.hpp"

#include <cmath>
#include <cstring>

#include "base/error.hpp"
#include "checkpoint/receipts.hpp"

#include "train/exchange.hpp"
#include "train/gpu.hpp"

namespace run::train {
namespace {

constexpr int64_t kPartAlignment = 64;
constexpr int64_t kSlack = int64_t{64} << 10;  // room for the header to grow

ByteRange overlap(const ByteRange& a, const ByteRange& b) {
  const uint64_t begin = std::max(a.begin, b.begin);
  return {begin, std::max(begin, std::min(a.end, b.end))};
}

at::Tensor narrowed(const at::Tensor& bytes, uint64_t begin, uint64_t size) {
  return bytes.narrow(0, static_cast<int64_t>(begin), static_cast<int64_t>(size));
}

}  // namespace

void StateCopy::reserve(const std::vector<StateFile>& files) {
  parts_.clear();
  parameters_.clear();
  int64_t size = 0;
  for (const StateFile& file : files) {
    store::SafetensorsLayout layout = layout_of(file.tensors, file.metadata);
    const ByteRange range = checkpoint::range_of_rank(layout.size, world_.rank(), world_.size(), writers_);
    parts_.push_back({file.name, std::move(layout), range, size});
    size += (static_cast<int64_t>(range.size()) + kPartAlignment - 1) / kPartAlignment * kPartAlignment;
  }
  if (buffer_.defined() && size <= buffer_.numel()) return;
  pinned_.reset();
  buffer_.reset();
  buffer_ = at::zeros({size + kSlack}, at::kByte);
  if (world_.device().is_cuda()) pinned_ = gpu::pin(buffer_.data_ptr(), buffer_.nbytes());
}

void StateCopy::take(const std::vector<StateFile>& files) {
  reserve(files);
  std::string heads;
  for (const Part& part : parts_) heads += part.layout.head;
  if (!is_same_on_all(world_, heads)) {
    throw Error("the ranks differ in the names or shapes of what they would save",
                "a callback's state must be the same on every rank");
  }
  for (size_t i = 0; i < files.size(); ++i) copy(parts_[i], files[i].tensors);
  if (world_.device().is_cuda()) gpu::synchronize();
}

void StateCopy::copy(const Part& part, const NamedTensors& tensors) {
  const at::Tensor own = narrowed(buffer_, static_cast<uint64_t>(part.offset), part.range.size());
  if (const auto head = overlap({0, part.layout.head.size()}, part.range); head.size() > 0)
    std::memcpy(own.data_ptr(), part.layout.head.data() + head.begin, head.size());
  for (size_t i = 0; i < tensors.size(); ++i) {
    const ByteRange& whole = part.layout.tensors[i];
    const ByteRange piece = overlap(whole, part.range);
    if (piece.size() == 0) continue;
    const at::Tensor& tensor = tensors[i].tensor;
    const at::Tensor target = narrowed(own, piece.begin - part.range.begin, piece.size());
    target.copy_(narrowed(bytes_of(tensor), piece.begin - whole.begin, piece.size()), /*non_blocking=*/true);
    // Buffers are left out: a mask may hold infinities on purpose.
    if (tensor.requires_grad() && tensor.is_floating_point())
      parameters_.push_back({tensors[i].name, target.view(tensor.scalar_type())});
  }
}

std::optional<std::string> StateCopy::find_broken_parameter() const {
  for (const NamedTensor& named : parameters_) {
    const auto [least, most] = at::aminmax(named.tensor);  // unlike isfinite, it allocates no memory
    if (!std::isfinite(least.item<double>()) || !std::isfinite(most.item<double>())) return named.name;
  }
  return std::nullopt;
}

void StateCopy::write(const fs::path& dir) const {
  for (const Part& part : parts_) {
    checkpoint::write_part(
        dir / part.file, part.layout.size, part.range.begin,
        {static_cast<const char*>(buffer_.const_data_ptr()) + part.offset, part.range.size()});
  }
}

}  // namespace run::train
