#pragma once

#include "base/fault.hpp"

// Predicates on faults, which use a fault's evidence and never its text, and the faults that several modules
// report.
namespace run::diagnose {

// Whether the rank failed only because another one had, or the network between them.
inline bool is_secondary(const Fault& fault) { return fault.evidence.symptom >= Symptom::kPeerClosed; }

// Whether the error is one whose cause is known, such as a missing package or a GPU that is out of memory.
inline bool is_known_failure(const Fault& fault) { return fault.evidence.symptom != Symptom::kNone; }

// Whether the program failed or crashed by itself, and was not ended by another rank, its node or a signal.
bool is_program_error(const Fault& fault);

// Whether both name an exception, and the same one with the same message.
bool have_same_exception(const Fault& one, const Fault& other);

// Whether both ended in the same way and with the same type of exception, on whatever rank, host and step.
bool are_of_one_kind(const Fault& one, const Fault& other);

constexpr const char* kQuotaHint =
    "your disk quota is full: free some space or lower checkpoint.keep, then resume; the older checkpoints "
    "are "
    "intact";

// Explains a rank's exit by a quota that was found to be full, and that may have kept the error from its log.
Fault with_full_quota(Fault fault, const std::string& dir);

Fault divergence_at(int64_t step);
Fault failed_save(int rank, const std::string& host, int64_t step, const std::string& error,
                  const std::string& trace);
// The node is silent, or Slurm has given it up.
Fault loss_of_node(const std::string& host, const std::string& detail);
// A worker has ended, which does not mean that its node is bad.
Fault loss_of_process(const std::string& host, const std::string& detail);
Fault loss_of_supervisor(const std::string& host, const std::string& how);
// A rank exited with status 0, and another rank then failed because it still needed that rank.
Fault early_exit(int rank, const std::string& host);

}  // namespace run::diagnose
