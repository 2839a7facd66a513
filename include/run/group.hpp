#pragma once

#include <ATen/core/Tensor.h>

#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace run {

// A set of ranks that communicate, over NCCL or Gloo. Every rank must make the same calls in the same
// order, with tensors on the session's device. On a single rank the calls cost nothing.
class Group {
 public:
  enum class Op : uint8_t { kSum, kMin, kMax };

  // A collective in progress. Its tensor must not be used until wait has been called.
  class Pending {
   public:
    Pending() = default;
    explicit Pending(std::function<void()> wait) : wait_(std::move(wait)) {}
    void wait() const {
      if (wait_) wait_();
    }

   private:
    std::function<void()> wait_;
  };

  struct Impl;
  explicit Group(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  int rank() const;
  int size() const;
  std::string_view backend() const;  // "nccl", "gloo", or "none" for a single rank
  c10::Device device() const;

  // These work in place.
  void all_reduce(const at::Tensor& tensor, Op op = Op::kSum) const { start_all_reduce(tensor, op).wait(); }
  [[nodiscard]] Pending start_all_reduce(const at::Tensor& tensor, Op op = Op::kSum) const;
  void broadcast(const at::Tensor& tensor, int root = 0) const;

  // Returns every rank's tensor, in the order of the ranks. The tensors may differ in their first dimension.
  std::vector<at::Tensor> all_gather(const at::Tensor& tensor) const;

  void barrier() const;

  // Divides the group, and returns the part that this rank is in. Each rank must be in just one of the lists,
  // and its place there is its new rank.
  Group split(const std::vector<std::vector<int>>& lists) const;

  const Impl& impl() const { return *impl_; }  // for the library's own use

 private:
  std::shared_ptr<const Impl> impl_;
};

}  // namespace run
