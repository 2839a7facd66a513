#pragma once

#include "worker/assignment.hpp"
#include "worker/machine.hpp"

namespace run::worker {

struct Outcome {
  Result worker;
  bool lost_supervisor = false;  // this task hosted the coordinator, and that lost its supervisor
};

// Runs one task of a job step: its worker, and on the first task the coordinator too.
Outcome run_worker(const Assignment& assignment);

// Removes the node's scratch folder, which a failed attempt kept for a later job step that never started.
void tidy_node(const Assignment& assignment);

}  // namespace run::worker
