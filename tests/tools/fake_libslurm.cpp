// The calls of libslurm as Slurm 26.05 declares them. Each succeeds only for job 1234, passed in the right
// place.

#include <unistd.h>

#include <csignal>
#include <cstdint>
#include <cstdlib>
#include <ctime>
#include <string_view>

struct StepId {
  uint64_t sluid;
  uint32_t job_id;
  uint32_t step_het_comp;
  uint32_t step_id;
};

namespace {

int check(const StepId& id) {
  constexpr uint32_t kNoValue = 0xfffffffe;
  return id.sluid == 0 && id.job_id == 1234 && id.step_het_comp == kNoValue && id.step_id == kNoValue ? 0
                                                                                                      : -1;
}

}  // namespace

extern "C" {

long slurm_api_version() { return long{API_VERSION} << 16; }

// As the real one does without a configuration, it can be made to exit or to hang.
void slurm_init(const char* /*conf*/) {
  const char* trouble = std::getenv("FAKE_SLURM_INIT");
  if (trouble == nullptr) return;
  if (std::string_view(trouble) == "exit") _exit(0);
  pause();
}

int slurm_get_end_time(StepId id, time_t* end) {
  *end = 1'800'000'000;
  return check(id);
}

int slurm_requeue(StepId id, uint32_t flags) { return flags == 1 ? check(id) : -1; }

int slurm_kill_job(StepId id, uint16_t signal, uint16_t flags) {
  return signal == SIGKILL && flags == 0 ? check(id) : -1;
}
}
