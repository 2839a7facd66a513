#pragma once

#include <span>

#include "world.hpp"

namespace run::simulator {

struct FaultKind {
  const char* name;
  int weight;
  bool (*strike)(World&);  // false if it has found nothing to strike
};

std::span<const FaultKind> fault_kinds();

}  // namespace run::simulator
