#include "slurm/library.hpp"

#include <dlfcn.h>
#include <fmt/format.h>

#include <ctime>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/log.hpp"
#include "base/process.hpp"

namespace run::slurm {
namespace {

// The N of libslurm.so.N, from Slurm 22.05 to 26.05.
constexpr long kOldest = 38;
constexpr long kNewest = 45;
constexpr long kFirstWithStepId = 45;

// From 26.05 on, the calls keep their names but take this in place of a job id.
struct StepId {
  static constexpr uint32_t kNoValue = 0xfffffffe;
  uint64_t sluid = 0;
  uint32_t job_id = 0;
  uint32_t step_het_comp = kNoValue;
  uint32_t step_id = kNoValue;
};

// The loaded and initialised library. It exists only in the child process.
class LoadedLibrary {
 public:
  explicit LoadedLibrary(const Strings& candidates) {
    for (const std::string& name : candidates) {
      // Global, because Slurm's plugins look for the library's symbols.
      if (handle_ == nullptr) handle_ = dlopen(name.c_str(), RTLD_LAZY | RTLD_GLOBAL);
    }
    if (handle_ == nullptr) throw Error("libslurm is not installed");
    version_ = symbol<long()>("slurm_api_version")() >> 16;
    if (version_ < kOldest || version_ > kNewest) throw Error("this version of libslurm is unknown");
    symbol<void(const char*)>("slurm_init")(nullptr);
  }

  long version() const { return version_; }

  template <typename... Args>
  bool call(const char* name, uint32_t job, Args... args) const {
    if (version_ >= kFirstWithStepId)
      return symbol<int(StepId, Args...)>(name)({.job_id = job}, args...) == 0;
    return symbol<int(uint32_t, Args...)>(name)(job, args...) == 0;
  }

 private:
  template <typename Function>
  Function* symbol(const char* name) const {
    void* address = dlsym(handle_, name);
    if (address == nullptr) throw Error(fmt::format("libslurm has no {}", name));
    return reinterpret_cast<Function*>(address);
  }

  void* handle_ = nullptr;
  long version_ = 0;
};

}  // namespace

// The child prints its result, because the library may exit with any status, including 0.
template <typename Call>
std::optional<int64_t> Library::in_child(const Call& call) const {
  if (candidates_.empty()) return std::nullopt;
  const Output output = capture_call(
      [&] {
        const std::optional<int64_t> result = call(LoadedLibrary(candidates_));
        if (result) write_stdout(fmt::format("\n{}", *result));
        return result ? 0 : kExitFailed;
      },
      timeout_, cancel_fd_);
  return output.exit.ok() ? parse_count(split(output.out, '\n').back()) : std::nullopt;
}

// For a libslurm function that has no result except success or failure.
template <typename... Args>
bool Library::succeeds_in_child(const char* name, Args... args) const {
  const auto call = [&](const LoadedLibrary& slurm) {
    return slurm.call(name, args...) ? std::optional<int64_t>(0) : std::nullopt;
  };
  return in_child(call).has_value();
}

Library::Library(const Env& env, Duration timeout, int cancel_fd) : timeout_(timeout), cancel_fd_(cancel_fd) {
  if (const auto named = lookup(env, "RUN_LIBSLURM")) {
    if (*named != "none") candidates_ = {*named};
    return;
  }
  // The library that is installed with the sbatch on PATH comes first, since it is sure to match the
  // controller.
  if (const auto sbatch = find_program("sbatch", env)) {
    for (const char* lib : {"lib64", "lib"}) {
      const fs::path path = fs::canonical(*sbatch).parent_path().parent_path() / lib / "libslurm.so";
      if (is_file(path)) candidates_.push_back(path);
    }
  }
  for (long version = kNewest; version >= kOldest; --version)
    candidates_.push_back(fmt::format("libslurm.so.{}", version));
}

std::optional<int64_t> Library::version() const {
  return in_child([](const LoadedLibrary& slurm) { return slurm.version(); });
}

std::optional<int64_t> Library::end_time(uint32_t job) const {
  return in_child([&](const LoadedLibrary& slurm) -> std::optional<int64_t> {
    time_t end = 0;
    if (!slurm.call("slurm_get_end_time", job, &end) || end <= 0) return std::nullopt;
    return end;
  });
}

bool Library::requeue(uint32_t job, bool only_if_running) const {
  constexpr uint32_t kJobRunning = 1;
  return succeeds_in_child("slurm_requeue", job, only_if_running ? kJobRunning : 0);
}

bool Library::kill(uint32_t job, int signal) const {
  return succeeds_in_child("slurm_kill_job", job, static_cast<uint16_t>(signal), uint16_t{0});
}

}  // namespace run::slurm
