#pragma once

#include <c10/core/Device.h>
#include <c10/util/intrusive_ptr.h>

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "base/units.hpp"
#include "layout/layout.hpp"
#include "run/group.hpp"

namespace run {
namespace train {

// Makes a session's process groups, and shuts them down.
class Network {
 public:
  // All ranks must construct it together.
  Network(c10::intrusive_ptr<c10d::Store> store, const layout::Layout& place, const std::string& master_addr,
          bool nccl, Duration timeout, const Env& env);

  // Returns when all `size` ranks have called it with that name.
  c10::intrusive_ptr<c10d::Backend> connect(const std::string& name, int rank, int size);
  void shut_down();

 private:
  c10::intrusive_ptr<c10d::Store> store_;
  bool nccl_;
  Duration timeout_;
  Strings interfaces_;  // Gloo uses these if there are any, and else the address
  std::string address_;
  std::vector<c10::intrusive_ptr<c10d::Backend>> made_;
};

// Makes a group of some of the parent's ranks. Only the members call it, and the name must be unique within
// the parent.
Group subgroup(const Group& parent, const std::vector<int>& members, const std::string& name);

}  // namespace train

struct Group::Impl {
  int rank;
  int size;
  c10::Device device;
  std::shared_ptr<train::Network> network;  // null if no other group can be made
  std::string name = "world";
  c10::intrusive_ptr<c10d::Backend> backend;  // null for a single rank
  std::string backend_name = "none";
  mutable int splits = 0;

  void use(c10::intrusive_ptr<c10d::Backend> connected) {
    backend = std::move(connected);
    backend_name = backend->getBackendName();
  }
};

}  // namespace run
