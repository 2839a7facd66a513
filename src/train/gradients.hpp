#pragma once

#include <mutex>
#include <vector>

#include "run/group.hpp"

namespace run::train {

// Keeps the parameters' gradients in a few flat buckets, and sums each over the ranks as soon as the
// backward pass has filled it, while that pass goes on.
class Gradients {
 public:
  Gradients(std::vector<at::Tensor> parameters, Group group, int64_t bucket_bytes);
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  // Leaves the gradient of the mean of all ranks' losses in every parameter. One that no rank used gets
  // zeros.
  void compute(const at::Tensor& loss);

  // Scales the gradients down to a norm of at most `max_norm`, without waiting for the device.
  void clip(double max_norm) const;

  size_t bucket_count() const { return buckets_.size(); }
  // How many buckets the current or last backward pass has sent so far.
  size_t buckets_sent() const { return sent_; }

 private:
  struct Bucket {
    at::Tensor flat;
    size_t parameters = 0;
    size_t awaited = 0;
    Group::Pending pending;
  };
  struct Slot {
    at::Tensor parameter;
    at::Tensor gradient;  // a view of its bucket
  };

  void add_bucket(const std::vector<at::Tensor>& members);
  void on_gradient(size_t bucket);
  void send_next();

  Group group_;
  std::vector<Bucket> buckets_;
  std::vector<Slot> slots_;
  std::mutex mutex_;  // autograd calls back from threads of its own
  size_t sent_ = 0;
  bool computing_ = false;
};

}  // namespace run::train
