// controller ACTION JOB: makes one call of slurm::Controller, so that tests can try it on the lab.

#include "slurm/controller.hpp"

#include <csignal>

#include "base/error.hpp"
#include "base/log.hpp"

int main(int argc, char** argv) {
  try {
    const run::Strings words(argv, argv + argc);
    const std::string& action = words.at(1);
    const run::slurm::Job job{words.at(2)};
    const run::slurm::Controller controller(run::current_env());
    if (action == "end-time") run::write_stdout(std::to_string(controller.end_time(job).value_or(-1)));
    if (action == "state") run::write_stdout(controller.state(job).name);
    if (action == "requeue") controller.requeue(job, /*only_if_running=*/true);
    if (action == "term") controller.signal_steps(job, SIGTERM);
    if (action == "cancel") controller.cancel(job);
    return 0;
  } catch (const std::exception& error) {
    return run::report(error);
  }
}
