#include "diagnose/faults.hpp"

#include <fmt/format.h>

#include <csignal>

#include "diagnose/log_patterns.hpp"
#include "store/run_folder.hpp"

namespace run::diagnose {

bool is_program_error(const Fault& fault) {
  const int signal = fault.evidence.signal;
  const bool crashed = fault.cause == cause::kSignal && signal != 0 && signal != SIGKILL && signal != SIGTERM;
  return (fault.cause == cause::kExit || crashed) && !is_secondary(fault) && fault.blame != Blame::kNode;
}

bool have_same_exception(const Fault& one, const Fault& other) {
  return !one.evidence.exception.empty() && one.evidence.exception == other.evidence.exception;
}

bool are_of_one_kind(const Fault& one, const Fault& other) {
  // The exception's message follows its type, and may hold numbers, addresses and random names.
  const auto kind = [](const Fault& fault) {
    std::string type = fault.evidence.exception.substr(0, fault.evidence.exception.find(": "));
    std::erase_if(type, is_digit);
    return std::tuple(fault.cause, fault.evidence.status, fault.evidence.signal, type);
  };
  return kind(one) == kind(other);
}

Fault with_full_quota(Fault fault, const std::string& dir) {
  fault.cause = cause::kStorage;
  fault.detail += fmt::format("; the disk quota of {} is full", dir);
  fault.hint = kQuotaHint;
  fault.blame = Blame::kNone;
  return fault;
}

Fault divergence_at(int64_t step) {
  return {.cause = cause::kDiverged,
          .detail = fmt::format("the loss diverged: it stopped being finite at step {}", step),
          .hint =
              "try a lower learning rate; if the run had a checkpoint before that step, `run resume --from "
              "before-nan` goes back to it",
          .step = step};
}

Fault failed_save(int rank, const std::string& host, int64_t step, const std::string& error,
                  const std::string& trace) {
  return explain({.cause = cause::kCheckpoint,
                  .rank = rank,
                  .host = host,
                  .detail = fmt::format("rank {} on {} could not save step {}: {}", rank, host, step, error),
                  .log = store::RunFolder{}.rank_log(rank).filename(),
                  .step = step},
                 trace);
}

Fault loss_of_node(const std::string& host, const std::string& detail) {
  return {.cause = cause::kNodeLost,
          .host = host,
          .detail = detail,
          .hint = "the node has failed, is cut off from the network, or ran out of memory",
          .blame = Blame::kNode};
}

Fault loss_of_process(const std::string& host, const std::string& detail) {
  return {.cause = cause::kNodeLost,
          .host = host,
          .detail = detail,
          .hint =
              "the worker or its srun was killed; if no one did that, the job ran out of memory or a node "
              "went down"};
}

Fault loss_of_supervisor(const std::string& host, const std::string& how) {
  return loss_of_node(host, fmt::format("lost {}, where the supervisor ran: {}", host, how));
}

Fault early_exit(int rank, const std::string& host) {
  return {.cause = cause::kExit,
          .rank = rank,
          .host = host,
          .detail =
              fmt::format("rank {} on {} exited with status 0 while other ranks still needed it", rank, host),
          .hint = "all ranks must make the same collective calls, so each needs the same number of batches",
          .log = store::RunFolder{}.rank_log(rank).filename(),
          .evidence = {.symptom = Symptom::kKnownCause}};
}

}  // namespace run::diagnose
