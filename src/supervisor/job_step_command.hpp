#pragma once

#include "base/process.hpp"
#include "protocol/supervisor_address.hpp"
#include "supervisor/context.hpp"

namespace run::supervisor {

// The command that starts an allocation's workers, srun or not, as it changes from one attempt to the next.
class Launcher {
 public:
  Launcher(const Context& run, Strings command);

  const Fd& listener() const { return listener_; }  // for the coordinator to call
  const protocol::SupervisorAddress& address() const { return address_; }
  const Env& env() const { return env_; }

  Command command_for(int attempt);
  void use_nodes(Strings nodes) { nodes_ = std::move(nodes); }
  // A step with a lost node keeps its CPUs, GPUs and memory until Slurm gives that node up.
  void overlap_old_steps() { overlaps_ = true; }

  // The fault of an attempt whose workers said nothing, by what srun did.
  Fault explain_silence(const std::string& detail) const;

  // Removes the folders that failed attempts have kept on these nodes.
  void tidy(int attempt, const Strings& nodes) const;

 private:
  const char* cause_in(const std::string& said) const;
  Strings with_options(const Strings& options, int attempt) const;

  const Context& run_;
  Strings command_;
  Fd listener_;
  protocol::SupervisorAddress address_;
  Env env_;
  Strings nodes_;
  bool overlaps_ = false;
  off_t log_start_ = 0;
};

}  // namespace run::supervisor
