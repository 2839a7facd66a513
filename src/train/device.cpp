#include "train/device.hpp"

#include <ATen/Context.h>

#include <cstdlib>

#include "base/error.hpp"
#include "base/log.hpp"
#include "layout/devices.hpp"
#include "train/gpu.hpp"

namespace run::train {

void set_switches(const config::Config& config) {
  at::Context& torch = at::globalContext();
  if (const auto tf32 = config.find<bool>("train.tf32")) {
    if (!config.has("train.matmul_precision")) torch.setAllowTF32CuBLAS(*tf32);
    torch.setAllowTF32CuDNN(*tf32);
  }
  if (const auto precision = config.find<std::string>("train.matmul_precision"))
    torch.setFloat32MatmulPrecision(*precision);
  if (config.flag("train.cudnn_benchmark")) torch.setBenchmarkCuDNN(true);
  if (!config.flag("train.deterministic")) return;
  setenv("CUBLAS_WORKSPACE_CONFIG", ":4096:8", /*replace=*/0);  // cuBLAS needs it to be deterministic
  torch.setDeterministicAlgorithms(true, /*warn_only=*/false);
  torch.setDeterministicCuDNN(true);
}

c10::Device choose_device(const config::Config& config, const layout::Layout& place, const Env& env) {
  const std::string wanted = config.text("train.device");
  const int asked = std::max(config.count("resources.gpus_per_node"), wanted == "cuda" ? 1 : 0);
  if (wanted == "cpu") return c10::kCPU;
  if (asked == 0) {
    if (place.rank == 0 && layout::visible_gpus(env) > 0)
      warn("GPUs are visible, but resources.gpus_per_node is 0: training on CPUs");
    return c10::kCPU;
  }
  if (!gpu::is_built_in()) {
    throw Error(
        fmt::format("the run asks for {} on each node, but finds 0: this program was built without CUDA",
                    count_of(asked, "GPU")),
        "build with `make build CUDA=1` and submit again; to train on CPUs, set resources.gpus_per_node = 0 "
        "and train.device = \"auto\"");
  }
  const int found = gpu::count();
  layout::check_gpu_count(asked, found, env);
  return gpu::select(layout::pick_gpu(place, found, env, config.flag("launch.share_gpus")));
}

}  // namespace run::train
