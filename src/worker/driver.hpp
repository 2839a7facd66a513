#pragma once

#include "worker/assignment.hpp"
#include "worker/machine.hpp"

namespace run::worker {

struct Outcome {
  Result worker;
  bool lost_supervisor = false;  // this task hosted the coordinator, which did
};

// Runs one task of a job step: its worker, and on the first task the coordinator too.
Outcome run_worker(const Assignment& assignment);

// Removes the node's folder, which a failed attempt has kept for a job step that did not come.
void tidy_node(const Assignment& assignment);

}  // namespace run::worker
