#pragma once

#include <mutex>
#include <vector>

#include "run/group.hpp"

namespace run::train {

// Keeps the parameters' gradients in a few flat buckets. Each bucket is summed over the ranks as soon as the
// step's last backward pass has filled it, while that pass continues.
class Gradients {
 public:
  // Turn `overlap` off if the backward pass has collectives of its own. Otherwise, ranks with different
  // unused parameters would interleave the buckets with those collectives in different orders.
  Gradients(std::vector<at::Tensor> parameters, Group group, int64_t bucket_bytes, bool overlap = true);
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  // Adds a part of this rank's loss, and sends nothing.
  void accumulate(const at::Tensor& loss);

  // Adds the last part. Every parameter then has the gradient of the mean of all ranks' losses, or none if no
  // rank has used it.
  void compute(const at::Tensor& loss);

  // Neither of these two waits for the device.
  at::Tensor norm() const;
  void multiply(const at::Tensor& factor) const;

  // How many buckets the current or last step has sent so far.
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
    size_t bucket;
    bool used = false;    // in this step
    bool filled = false;  // by the step's last backward pass
  };
  enum class Phase : uint8_t { kIdle, kAccumulating, kSending };

  void add_bucket(const std::vector<at::Tensor>& members, int64_t flags);
  void backward(const at::Tensor& loss, Phase phase);
  void on_gradient(Slot& slot);
  void send_next();
  void drop_unused();

  Group group_;
  bool overlap_;
  std::vector<Bucket> buckets_;
  std::vector<Slot> slots_;
  // The end of the last bucket, which holds a number above 0 for each parameter that any rank has used.
  at::Tensor flags_;
  std::mutex mutex_;  // autograd calls back from threads of its own
  size_t sent_ = 0;
  bool begun_ = false;
  Phase phase_ = Phase::kIdle;
};

}  // namespace run::train
