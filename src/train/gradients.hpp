#pragma once

#include <mutex>
#include <vector>

#include "run/group.hpp"

namespace run::train {

// Keeps the parameters' gradients in a few flat buckets, and sums each over the ranks as soon as the step's
// last backward pass has filled it, while that pass goes on.
class Gradients {
 public:
  // A backward pass that has collectives of its own needs `overlap` off: ranks that leave different
  // parameters unused would send the buckets at different places among them.
  Gradients(std::vector<at::Tensor> parameters, Group group, int64_t bucket_bytes, bool overlap = true);
  Gradients(const Gradients&) = delete;
  Gradients& operator=(const Gradients&) = delete;
  ~Gradients();

  // Adds a part of this rank's loss, and sends nothing.
  void accumulate(const at::Tensor& loss);

  // Adds the last part. Every parameter then has the gradient of the mean of all ranks' losses, or none if no
  // rank has used it.
  void compute(const at::Tensor& loss);

  // Neither waits for the device.
  at::Tensor norm() const;
  void multiply(const at::Tensor& factor) const;

  size_t bucket_count() const { return buckets_.size(); }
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
    bool filled = false;  // by its last pass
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
  at::Tensor flags_;  // at the end of the last bucket: above 0 for each parameter that some rank has used
  std::mutex mutex_;  // autograd calls back from threads of its own
  size_t sent_ = 0;
  bool begun_ = false;
  Phase phase_ = Phase::kIdle;
};

}  // namespace run::train
