#include "run/group.hpp"

#include <ATen/ops/zeros.h>

#include "train/connect.hpp"

namespace run {
namespace {

c10d::ReduceOp to_c10d(Group::Op op) {
  if (op == Group::Op::kSum) return c10d::ReduceOp::SUM;
  return op == Group::Op::kMin ? c10d::ReduceOp::MIN : c10d::ReduceOp::MAX;
}

// The backends take only dense tensors; anything else goes through a copy.
template <typename Start>
Group::Pending in_place(const at::Tensor& tensor, Start start) {
  const at::Tensor target = tensor.detach();
  std::vector dense{target.contiguous()};
  return Group::Pending([work = start(dense), target, result = dense.front()] {
    work->wait();
    if (!result.is_same(target)) target.copy_(result);
  });
}

}  // namespace

int Group::rank() const { return impl_->rank; }

int Group::size() const { return impl_->size; }

std::string_view Group::backend() const {
  if (!impl_->backend) return "none";
  return impl_->device.is_cuda() ? "nccl" : "gloo";
}

Group::Pending Group::start_all_reduce(const at::Tensor& tensor, Op op) const {
  if (!impl_->backend) return {};
  c10d::AllreduceOptions options;
  options.reduceOp = to_c10d(op);
  return in_place(tensor,
                  [&](std::vector<at::Tensor>& dense) { return impl_->backend->allreduce(dense, options); });
}

void Group::broadcast(const at::Tensor& tensor, int root) const {
  if (!impl_->backend) return;
  c10d::BroadcastOptions options;
  options.rootRank = root;
  in_place(tensor, [&](std::vector<at::Tensor>& dense) {
    return impl_->backend->broadcast(dense, options);
  }).wait();
}

void Group::barrier() const {
  if (!impl_->backend) return;
  const at::Tensor token = at::zeros({1}, at::TensorOptions(impl_->device));
  all_reduce(token);
  token.item();  // NCCL's wait holds back only the stream; this holds back the caller
}

}  // namespace run
