#include <ATen/Context.h>
#include <ATen/Parallel.h>
#include <malloc.h>
#include <unistd.h>

#include <cstdio>

#include "base/error.hpp"
#include "base/log.hpp"
#include "layout/devices.hpp"
#include "train/attempt.hpp"
#include "train/connect.hpp"
#include "train/gpu.hpp"
#include "train/liaison.hpp"
#include "train/session_impl.hpp"
#include "train/stack.hpp"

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
        "build with `make build CUDA=1` and submit again; to train on CPUs, set resources.gpus_per_node = 0 "
        "and train.device = \"auto\"");
  }
  const int found = train::gpu::count();
  layout::check_gpu_count(asked, found, env);
  return train::gpu::select(layout::pick_gpu(place, found, env, config.flag("launch.share_gpus")));
}

// Tearing the group down could wait for ranks that are waiting for us. And the sooner this rank is gone,
// the surer it is to be named as the first cause.
void exit_on_error(train::Attempt* attempt, const std::function<void()>& function) {
  const auto leave = [&](const std::exception& error) {
    const int status = report(error);
    if (attempt != nullptr) attempt->end(store::Outcome::kFailed, error.what());
    std::ignore = std::fflush(nullptr);
    _exit(status);
  };
  try {
    function();
  } catch (const c10::Error& error) {
    leave(Error(error.what_without_backtrace()));
  } catch (const std::exception& error) {
    leave(error);
  }
}

// What a worker would have set, for a rank that has none.
void stand_in_for_worker(const config::Config& config, const layout::Layout& place) {
  if (const auto name = config.find<std::string>("launch.interface")) {
    setenv("GLOO_SOCKET_IFNAME", name->c_str(), 1);
    setenv("NCCL_SOCKET_IFNAME", ("=" + *name).c_str(), 1);
  }
  if (!lookup(current_env(), "OMP_NUM_THREADS")) {
    at::set_num_threads(
        std::min(usable_cpus(), config.find<int>("resources.cpus_per_rank")
                                    .value_or(std::max(1, usable_cpus() / place.local_world_size))));
  }
}

void run_until_stopped(Session& session, const std::function<void(Session&)>& body) {
  try {
    body(session);
  } catch (const train::Stopped&) {
    return;
  }
}

void run_session(const Strings& argv, const std::function<void(Session&)>& body) {
  const layout::Layout place = layout::detect(current_env());
  const train::Request request = train::read_request(argv, place, current_env());
  const config::Config& settings = request.config;
  if (!request.under_worker) stand_in_for_worker(settings, place);
  const Env env = current_env();
  keep_freed_memory();
  train::print_stack_on_crash();
  std::optional<protocol::ClientIdentity> worker;
  if (const auto socket = lookup(env, "RUN_SOCKET"); socket && request.under_worker) {
    worker = {*socket, place.rank, place.world_size};
    // Arms recovery.start_timeout. Another program may have a loop of its own, so there it is fit that
    // greets.
    if (settings.uses_recipe()) const protocol::Connection greeting(*worker);
  }

  const auto group = std::make_shared<Group::Impl>(
      Group::Impl{place.rank, place.world_size, choose_device(settings, place, env)});
  train::Meeting meeting;
  if (place.world_size > 1 || settings.flag("train.force_collectives")) {
    meeting = train::meet(place, settings, env);
    group->backend = train::connect(place, meeting, group->device, env);
  }
  std::unique_ptr<train::Attempt> attempt;
  exit_on_error(nullptr, [&] {
    attempt = std::make_unique<train::Attempt>(request, argv, place, meeting.store.get(), env);
  });
  Session::Impl impl{settings,          Config(settings), place,        attempt->folder(),
                     attempt->number(), group->device,    Group(group), worker};
  Session session(impl);
  at::manual_seed(static_cast<uint64_t>(settings.integer("train.seed")));
  exit_on_error(attempt.get(), [&] {
    run_until_stopped(session, body);
    session.world().barrier();  // rank 0 serves the store, and must be the last to need it
    if (group->backend) group->backend->shutdown();
  });
  attempt->end(store::Outcome::kCompleted, "rank 0 finished");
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

std::shared_ptr<void> Session::busy(std::chrono::seconds at_most) const {
  return impl_->worker
             ? std::make_shared<protocol::Connection>(protocol::declare_busy(*impl_->worker, at_most))
             : nullptr;
}

int main(int argc, char** argv, const std::function<void(Session&)>& body) {
  exit_on_error(nullptr, [&] { run_session({argv, argv + argc}, body); });
  return 0;
}

}  // namespace run
