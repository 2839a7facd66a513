#pragma once

#include <optional>

// Where Slurm tracks a task by its process tree, it sends each signal to every process in it. TERM would then
// kill a rank's shell and data loaders before the rank has saved. So the worker leaves that tree:
//
//   the task    stays where Slurm sees it, passes signals on, and exits as the worker does
//   a keeper    an orphan; it kills all below it once the task or the worker is gone
//     the worker, and its ranks
namespace run::worker {

// Whether Slurm tracks this process by a control group, and so signals only the task itself.
bool is_in_slurm_cgroup();

// Forks. In the process that becomes the worker, it returns nothing. In the task, it returns the status to
// exit with, once the worker has ended.
std::optional<int> detach_from_task();

}  // namespace run::worker
