#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "base/json.hpp"

namespace run {

namespace cause {
// These causes mean that something went wrong.
constexpr const char* kExit = "exit";
constexpr const char* kSignal = "signal";
constexpr const char* kOom = "oom";
constexpr const char* kHang = "hang";
constexpr const char* kSetup = "setup";
constexpr const char* kArrival = "arrival";
constexpr const char* kNodeLost = "node_lost";
constexpr const char* kCheckpoint = "checkpoint";
constexpr const char* kStorage = "storage";
constexpr const char* kGpu = "gpu";
constexpr const char* kSlow = "slow";
constexpr const char* kDiverged = "diverged";
constexpr const char* kMoved = "moved";
constexpr const char* kLaunch = "launch";
constexpr const char* kController = "controller";
constexpr const char* kAllocation = "allocation";
constexpr const char* kDependency = "dependency";
constexpr const char* kUnknown = "unknown";
// These causes mean that the attempt was told to end.
constexpr const char* kInterrupted = "interrupted";
constexpr const char* kStopped = "stopped";
constexpr const char* kCancelled = "cancelled";
constexpr const char* kPruned = "pruned";
constexpr const char* kPreempted = "preempted";
constexpr const char* kRequeued = "requeued";
constexpr const char* kTimeLimit = "time_limit";
constexpr const char* kTotalTime = "total_time";
}  // namespace cause

// How strongly a fault suggests that its host is broken.
enum class Blame : uint8_t { kNone, kMaybe, kNode };

// What diagnose/log_patterns.cpp has recognised in a program's output. The last two are secondary: the rank
// failed only because another one had, or the network between them.
enum class Symptom : uint8_t { kNone, kKnownCause, kPeerClosed, kCollectiveTimeout };

// The facts about a failed process that decisions may use. No decision depends on the text of a fault.
struct Evidence {
  int status = 0;
  int signal = 0;
  std::string exception;  // "KeyError: 'lr'"
  Symptom symptom = Symptom::kNone;

  bool operator==(const Evidence&) const = default;
};

// Why an attempt ended early.
struct Fault {
  std::string cause;
  std::optional<int> rank;
  std::string host;
  std::string detail;    // a whole sentence: "rank 2 on gpu02 exited with status 1"
  std::string hint;      // may be empty
  std::string log_tail;  // the last lines that the rank wrote
  std::string log;       // the file in logs/ that they are from
  std::optional<int64_t> step;
  Blame blame = Blame::kNone;
  double time = 0;  // when it was recorded
  Evidence evidence;

  bool operator==(const Fault&) const = default;
};

void to_json(Json& json, const Fault& fault);
void from_json(const Json& json, Fault& fault);

}  // namespace run
