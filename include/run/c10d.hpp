#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "run/session.hpp"

// For programs that want the raw process group, or bring their own.
namespace run {

// For the collectives that Group lacks. Null for a rank on its own.
c10::intrusive_ptr<c10d::Backend> backend_of(const Group& group);

// A process group that the program has made. The session uses it as its world, and neither changes it nor
// shuts it down.
struct Adopted {
  c10::intrusive_ptr<c10d::Backend> backend;
  c10::Device device = c10::kCPU;         // the program has chosen it
  c10::intrusive_ptr<c10d::Store> store;  // needed only to make smaller groups
};

int main(int argc, char** argv, const Adopted& group, const std::function<void(Session&)>& body);

}  // namespace run
