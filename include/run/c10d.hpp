#pragma once

#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "run/session.hpp"

// For programs that want the raw process group, or bring their own.
namespace run {

// Returns the backend, for the collectives that Group lacks. It is null if there is only one rank.
c10::intrusive_ptr<c10d::Backend> backend_of(const Group& group);

// A process group that the program has made. The session uses it as its world, and neither changes it nor
// shuts it down.
struct Adopted {
  c10::intrusive_ptr<c10d::Backend> backend;
  c10::Device device = c10::kCPU;         // the device that the program has chosen
  c10::intrusive_ptr<c10d::Store> store;  // needed only to make smaller groups
};

int main(int argc, char** argv, const Adopted& group, const std::function<void(Session&)>& body);

}  // namespace run
