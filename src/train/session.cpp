#include <ATen/Context.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "layout/devices.hpp"
#include "train/connect.hpp"
#include "train/gpu.hpp"
#include "train/session_impl.hpp"

namespace run {
namespace {

// A step frees and takes the same large blocks each time. By default glibc hands them back to the kernel
// between.
void keep_freed_memory() {
  mallopt(M_MMAP_THRESHOLD, 32 << 20);
  mallopt(M_TRIM_THRESHOLD, 1 << 30);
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
  if (!train::gpu::is_built_in()) {
    throw Error(
        fmt::format("the run asks for {} on each node, but finds 0: this program was built without CUDA",
                    count_of(asked, "GPU")),
        "build with `make CUDA=1` and submit again; to train on CPUs, set resources.gpus_per_node = 0");
  }
  const int found = train::gpu::count();
  layout::check_gpu_count(asked, found, env);
  return train::gpu::select(layout::pick_gpu(place, found, env, config.flag("launch.share_gpus")));
}

// Tearing the group down could wait for ranks that are waiting for us. And the sooner this rank is gone,
// the surer it is to be named as the first cause.
template <typename Function>
void exit_on_error(const Function& function) {
  int status = kExitFailed;
  try {
    return function();
  } catch (const c10::Error& error) {
    report(Error(error.what_without_backtrace()));
  } catch (const std::exception& error) {
    status = report(error);
  }
  std::ignore = std::fflush(nullptr);
  _exit(status);
}

void run_session(const Strings& argv, const std::function<void(Session&)>& body) {
  const Env env = current_env();
  const auto dir = lookup(env, "RUN_DIR");
  if (!dir) {
    throw UsageError(fs::path(argv.at(0)).filename().string() + " is one rank of a run, and run starts it",
                     "use: run submit CONFIG, with --local for this machine");
  }
  const store::RunFolder folder{*dir};
  const config::Config settings =
      config::with_training_defaults(config::load_frozen(folder.config(), {}, env));
  const layout::Layout place = layout::detect(env);
  const auto attempt = static_cast<int>(parse_count(lookup(env, "RUN_ATTEMPT").value_or("")).value_or(0));
  keep_freed_memory();

  const auto group = std::make_shared<Group::Impl>(
      Group::Impl{place.rank, place.world_size, choose_device(settings, place, env)});
  if (place.world_size > 1 || settings.flag("train.force_collectives")) {
    group->backend = train::connect(place, group->device, env, settings.duration("launch.timeout"));
  }
  Session::Impl impl{settings, Config(settings), place, folder, attempt, group->device, Group(group)};
  Session session(impl);
  at::manual_seed(static_cast<uint64_t>(settings.integer("train.seed")));
  exit_on_error([&] {
    body(session);
    session.world().barrier();  // rank 0 serves the store, and must be the last to need it
    if (group->backend) group->backend->shutdown();
  });
}

}  // namespace

const Config& Session::config() const { return impl_->config; }

const Group& Session::world() const { return impl_->world; }

c10::Device Session::device() const { return impl_->device; }

const std::filesystem::path& Session::run_dir() const { return impl_->folder.dir; }

int Session::local_rank() const { return impl_->place.local_rank; }

void Session::print(std::string_view line) const {
  if (is_main()) write_all(STDOUT_FILENO, std::string(line) + "\n");
}

int main(int argc, char** argv, const std::function<void(Session&)>& body) {
  exit_on_error([&] { run_session({argv, argv + argc}, body); });
  return 0;
}

}  // namespace run
