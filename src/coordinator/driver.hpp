#pragma once

#include "base/machine_runner.hpp"
#include "coordinator/attempt_files.hpp"
#include "coordinator/machine.hpp"
#include "coordinator/supervisor_link.hpp"
#include "coordinator/worker_connections.hpp"

namespace run::coordinator {

// Connects the coordinator's state machine to the workers, the supervisor and the run folder.
class Driver {
 public:
  Driver(Loop& loop, const config::Config& config, const layout::Layout& job_step,
         protocol::Credentials credentials, store::AttemptRef first_attempt,
         const std::optional<protocol::SupervisorAddress>& supervisor);

  WorkerConnections& connections() { return connections_; }
  const Machine& machine() const { return runner_.machine(); }

 private:
  void perform(const Machine::Effect& effect);

  Loop& loop_;
  FileSettings file_settings_;
  store::AttemptRef attempt_;
  MachineRunner<Machine> runner_;
  WorkerConnections connections_;
  std::optional<SupervisorLink> supervisor_;
  std::unique_ptr<AttemptFiles> files_;
};

}  // namespace run::coordinator
