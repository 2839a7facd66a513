#include "layout/devices.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::layout {
namespace {

// Whether Slurm shows each task only its own GPUs.
bool bound_per_task(const Env& env) {
  return std::ranges::any_of(
      std::array{"SLURM_GPUS_PER_TASK", "SLURM_GPU_BIND", "SLURM_TRES_BIND"},
      [&](const char* name) { return !contains(lookup(env, name).value_or("none"), "none"); });
}

}  // namespace

std::optional<int> visible_gpus(const Env& env) {
  for (const char* name : {"CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"}) {
    const auto found = env.find(name);
    if (found == env.end()) continue;
    // As in CUDA, the list ends at the first entry that names no device, such as -1 or NoDevFiles.
    const Strings entries = split(found->second, ',');
    const auto end = std::ranges::find_if_not(entries, [](const std::string& entry) {
      return parse_count(trim(entry)) || trim(entry).starts_with("GPU-") || trim(entry).starts_with("MIG-");
    });
    return static_cast<int>(end - entries.begin());
  }
  return std::nullopt;
}

int pick_gpu(const Layout& rank, int visible, const Env& env, bool share) {
  // One visible GPU in a task of srun's is the task's own, whichever option arranged that.
  const bool own = bound_per_task(env) || (visible == 1 && rank.launcher == Launcher::kSlurm);
  if (rank.local_world_size > visible && !share && !own) {
    throw UsageError(fmt::format("this node has {} ranks, but only {} visible", rank.local_world_size,
                                 count_of(visible, "GPU")),
                     "start one rank per GPU, or set launch.share_gpus = true");
  }
  return rank.local_rank % visible;
}

void check_gpu_count(int asked, int found, const Env& env) {
  if (found >= asked || (found > 0 && bound_per_task(env))) return;
  const auto visible = env.find("CUDA_VISIBLE_DEVICES");
  throw Error(fmt::format("the run asks for {} on each node, but finds {}{}", count_of(asked, "GPU"), found,
                          visible == env.end() ? "" : " (CUDA_VISIBLE_DEVICES=" + visible->second + ")"),
              "check nvidia-smi on the node; to train on CPUs, set resources.gpus_per_node = 0");
}

}  // namespace run::layout
