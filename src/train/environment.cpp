#include "train/environment.hpp"

#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <ATen/Version.h>
#include <sys/utsname.h>
#include <torch/version.h>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/version.hpp"
#include "train/gpu.hpp"
#include "train/session_impl.hpp"

namespace run::train {
namespace {

Json describe_cpu() {
  Json model;
  for (const std::string& line : split(read_file("/proc/cpuinfo", 8192), '\n')) {
    if (line.starts_with("model name") && contains(line, ":")) model = trim(line.substr(line.find(':') + 1));
  }
  utsname system{};
  uname(&system);
  return {{"name", model},
          {"architecture", std::string(system.machine)},
          {"kernels", at::get_cpu_capability()},
          {"usable", usable_cpus()},
          {"threads", at::get_num_threads()},
          {"linux", std::string(system.release)}};
}

Json describe_switches() {
  const at::Context& torch = at::globalContext();
  const auto precision = [&](at::Float32Backend backend, at::Float32Op op) {
    const at::Float32Precision value = torch.float32Precision(backend, op);
    return value == at::Float32Precision::NONE ? "ieee" : at::precision2str(value);
  };
  return {{"cuda_matmul", precision(at::Float32Backend::CUDA, at::Float32Op::MATMUL)},
          {"cuda_conv", precision(at::Float32Backend::CUDA, at::Float32Op::CONV)},
          {"cpu_matmul", precision(at::Float32Backend::MKLDNN, at::Float32Op::MATMUL)},
          {"cudnn_benchmark", torch.benchmarkCuDNN()},
          {"deterministic", torch.deterministicAlgorithms()}};
}

}  // namespace

void report_environment(const Session& session) {
  if (!session.is_main()) return;
  const Session::Impl& run = session.impl();
  Json hosts = Json::object();
  for (const Host& host : run.hosts) hosts[host.name] = {{"ranks", host.ranks}, {"devices", host.devices}};
  try {
    const Json report{{"format", kEnvironmentFormat},
                      {"time", epoch_seconds()},
                      {"run", kVersion},
                      {"libtorch", TORCH_VERSION},
                      {"compiler", __VERSION__},
                      {"gpu", gpu::describe(session.device())},
                      {"cpu", describe_cpu()},
                      {"launcher", run.worker ? "run" : layout::name_of(run.place.launcher)},
                      {"backend", session.world().backend()},
                      {"seed", session.seed()},
                      {"switches", describe_switches()},
                      {"hosts", hosts}};
    const fs::path file = run.folder.environment(run.attempt);
    create_dir(file.parent_path());
    replace_file(file, to_pretty(report));
  } catch (const Error& error) {
    warn("{}", error.what());
  }
}

}  // namespace run::train
