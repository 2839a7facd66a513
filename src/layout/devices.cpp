#include "layout/devices.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/error.hpp"
#include "layout/hostlist.hpp"

namespace run::layout {
namespace {

// Whether Slurm binds GPUs to tasks, so that each task of a node sees only its own GPUs.
bool bound_per_task(int visible, const Env& env) {
  const auto counts = lookup(env, "SLURM_STEP_TASKS_PER_NODE");
  if (!counts || std::ranges::max(expand_counts(*counts)) == 1) return false;
  if (lookup(env, "SLURM_GPUS_PER_TASK")) return true;
  const bool bound = std::ranges::any_of(
      std::array{"SLURM_GPU_BIND", "SLURM_TRES_BIND", "SLURMD_TRES_BIND"},
      [&](const char* name) { return !contains(lookup(env, name).value_or("none"), "none"); });
  // A task that sees one GPU is bound to it, whichever option caused that, unless the node has only one GPU.
  return visible == 1 && (bound || lookup(env, "SLURM_GPUS_ON_NODE") != "1");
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
  if (rank.local_world_size > visible && !share && !bound_per_task(visible, env)) {
    throw UsageError(fmt::format("this node has {} ranks, but only {} visible", rank.local_world_size,
                                 count_of(visible, "GPU")),
                     "start one rank per GPU, or set launch.share_gpus = true");
  }
  return rank.local_rank % visible;
}

void check_gpu_count(int asked, int found, const Env& env) {
  if (found >= asked || (found > 0 && bound_per_task(found, env))) return;
  const auto visible = env.find("CUDA_VISIBLE_DEVICES");
  throw Error(fmt::format("the run asks for {} on each node, but finds {}{}", count_of(asked, "GPU"), found,
                          visible == env.end() ? "" : " (CUDA_VISIBLE_DEVICES=" + visible->second + ")"),
              "check nvidia-smi on the node; to train on CPUs, ask for no GPUs");
}

}  // namespace run::layout
