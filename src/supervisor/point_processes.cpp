#include "supervisor/point_processes.hpp"

#include "base/signals.hpp"
#include "store/run_info.hpp"

namespace run::supervisor {

pid_t start_supervisor(const store::RunFolder& folder, const Strings& command, Env env) {
  const fs::path cwd = store::read_info(folder).work_dir(folder);
  if (std::error_code error; !fs::equivalent(env["PWD"], cwd, error)) env["PWD"] = cwd;
  const Fd log = open_for_append(folder.job_log());
  return spawn(
      {.argv = command, .env = env, .cwd = cwd, .out = log.get(), .err = log.get(), .death_signal = SIGTERM});
}

// An ending goes to the whole process group, because the script may still be running a set-up line.
void PointProcesses::signal(size_t point, int signal) const {
  if (const auto found = running_.find(point); found != running_.end())
    kill(Signals::is_warning(signal) ? found->second : -found->second, signal);
}

void PointProcesses::signal_all(int signal) const {
  for (const auto& [point, pid] : running_) this->signal(point, signal);
}

std::vector<size_t> PointProcesses::reap_exited() {
  std::vector<size_t> exited;
  while (const auto child = reap()) {
    const auto found =
        std::ranges::find_if(running_, [&](const auto& one) { return one.second == child->pid; });
    if (found != running_.end()) exited.push_back(running_.extract(found).key());
  }
  return exited;
}

}  // namespace run::supervisor
