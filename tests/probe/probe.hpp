#pragma once

#include <map>
#include <string>

#include "run/trainer.hpp"

// What params.scenario may name.
namespace probe {

void train(run::Session& session);
void stall(run::Session& session);

// Saves the tensors as rank-N.safetensors in the run folder.
void report(const run::Session& session, const std::map<std::string, at::Tensor>& tensors);

// Numbers that look random, and that the tests can make too.
inline at::Tensor waves(at::IntArrayRef shape, double pace) {
  return (at::arange(c10::multiply_integers(shape), at::kDouble).square() * pace)
      .sin()
      .to(at::kFloat)
      .view(shape);
}

}  // namespace probe
