#include "worker/gpu_check.hpp"

#include <dlfcn.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/process.hpp"

namespace run::worker {
namespace {

// Without persistence mode, the driver takes several seconds for each GPU of the node.
constexpr Duration kTimeToStartCuda = std::chrono::minutes(2);

// Calls a function of CUDA's driver API, and throws an Error with the name of its result unless that is 0.
template <typename... Args>
void call_driver(void* driver, const char* function, Args... args) {
  const auto address = reinterpret_cast<int (*)(Args...)>(dlsym(driver, function));
  const int result = address != nullptr ? address(args...) : 0;
  if (result == 0) return;
  const char* name = nullptr;
  const auto get_name = reinterpret_cast<int (*)(int, const char**)>(dlsym(driver, "cuGetErrorName"));
  if (get_name != nullptr) get_name(result, &name);
  throw Error(fmt::format("{} failed with {}", function, name != nullptr ? name : std::to_string(result)));
}

// Runs in the child. Its last line says how far it has come, also if it crashes or hangs.
int start_cuda(const std::set<int>& devices, const Env& rank_env) try {
  for (const auto& [name, value] : rank_env) {
    if (name.starts_with("CUDA_")) setenv(name.c_str(), value.c_str(), 1);
  }
  void* driver = dlopen("libcuda.so.1", RTLD_NOW);
  if (driver == nullptr) return 0;
  write_stdout("\nCUDA does not start");
  call_driver(driver, "cuInit", 0U);
  for (const int index : devices) {
    write_stdout(fmt::format("\nCUDA does not start on GPU {}", index));
    int device = 0;
    void* context = nullptr;
    call_driver(driver, "cuDeviceGet", &device, index);
    call_driver(driver, "cuDevicePrimaryCtxRetain", &context, device);
    call_driver(driver, "cuDevicePrimaryCtxRelease", device);
  }
  return 0;
} catch (const Error& error) {
  write_stdout(std::string(": ") + error.what());
  return kExitFailed;
}

}  // namespace

std::string check_gpus(const std::set<int>& devices, const Env& rank_env) {
  const Output child = capture_call([&] { return start_cuda(devices, rank_env); }, kTimeToStartCuda);
  if (child.exit.ok()) return "";
  std::string said = child.out.empty() ? "CUDA does not start" : split(child.out, '\n').back();
  if (child.timed_out) return said + ": the driver has not answered in " + format_duration(kTimeToStartCuda);
  return child.exit.signal != 0 ? said + ": the check " + child.exit.describe() : said;
}

}  // namespace run::worker
