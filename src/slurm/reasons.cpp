#include "slurm/reasons.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "base/text.hpp"

namespace run::slurm {
namespace {

struct KnownReason {
  std::string_view start;
  const char* words;
  const char* remedy = "";
  bool is_unschedulable = false;
};

constexpr const char* kAskLess = "ask for less in [resources], or change slurm.partition";

constexpr auto kReasons = std::to_array<KnownReason>({
    {"Priority", "jobs of higher priority are ahead of it"},
    {"Resources", "it is next in line, and waits for free nodes"},
    {"BeginTime", "it may not start yet, which is normal for a short time after a requeue"},
    {"DependencyNeverSatisfied", "a job that it depends on did not end as required", "cancel it", true},
    {"Dependency", "it waits for another job to end"},
    {"JobArrayTaskLimit", "it waits for other points to end, because of slurm.max_parallel"},
    {"JobHeldUser", "you are holding it", "release it with scontrol release"},
    {"JobHeldAdmin", "an administrator is holding it", "ask the cluster's support"},
    {"JobHoldMaxRequeue", "Slurm holds it after too many failed starts", "release it with scontrol release"},
    {"launch failed requeued held", "Slurm holds it after a failed start",
     "release it with scontrol release"},
    {"ReqNodeNotAvail, Reserved for maintenance", "its time limit reaches into the next maintenance",
     "a shorter resources.time may let it start sooner"},
    {"ReqNodeNotAvail", "nodes that it needs are down, drained or reserved"},
    {"Nodes required for job are DOWN",
     "nodes that it needs are down, or taken by a partition of higher priority"},
    {"NodeDown", "a node that it needs is down"},
    {"Reservation", "its reservation has not begun, or is full"},
    {"Licenses", "it waits for a licence"},
    {"Prolog", "its nodes are being prepared"},
    {"Cleaning", "its last allocation is being cleaned up"},
    {"PartitionDown", "its partition is down", "wait, or change slurm.partition"},
    {"PartitionInactive", "its partition starts no jobs", "wait, or change slurm.partition"},
    {"PartitionTimeLimit", "its time limit is longer than its partition allows",
     "lower resources.time: a resumable run is requeued as often as it needs", true},
    {"PartitionNodeLimit", "its partition does not have, or does not allow, that many nodes",
     "change resources.nodes or slurm.partition", true},
    {"PartitionConfig", "it asks for more than its partition has or allows", kAskLess, true},
    {"MaxMemPerLimit", "it asks for more memory than its partition allows", kAskLess, true},
    {"BadConstraints", "no set of nodes meets its constraints", "change slurm.constraint or [resources]",
     true},
    {"InvalidAccount", "its account is not valid", "change slurm.account", true},
    {"AccountNotAllowed", "its account may not use this partition", "change slurm.account or slurm.partition",
     true},
    {"InvalidQOS", "its QOS is not valid", "change slurm.qos", true},
    {"QOSNotAllowed", "its QOS may not be used here", "change slurm.qos or slurm.partition", true},
});

std::string_view limited_resource(const std::string& reason) {
  constexpr auto kResources =
      std::to_array<std::pair<std::string_view, std::string_view>>({{"Wall", "time"},
                                                                    {"GRES", "GPUs"},
                                                                    {"Cpu", "CPUs"},
                                                                    {"CPU", "CPUs"},
                                                                    {"Mem", "memory"},
                                                                    {"Billing", "budget"},
                                                                    {"Node", "nodes"},
                                                                    {"Job", "jobs"}});
  const auto* found =
      std::ranges::find_if(kResources, [&](const auto& one) { return contains(reason, one.first); });
  return found != kResources.end() ? found->second : "resources";
}

// Slurm has about a hundred reasons for QOS and account limits, and their names follow one pattern.
Explanation explain_limit(const std::string& reason) {
  const char* owner = reason.starts_with("Assoc") ? "account" : "QOS";
  const std::string_view resource = limited_resource(reason);
  if (reason.starts_with("QOSMin"))
    return {fmt::format("it asks for less than its QOS's minimum of {}", resource),
            "ask for more, or change slurm.qos", true};
  if (contains(reason, "PerJob") || contains(reason, "PerNode")) {
    return {fmt::format("it is over its {}'s limit on {} for one job", owner, resource),
            "ask for less in [resources], or change slurm.qos or slurm.account", true};
  }
  if (contains(reason, "Minutes") && !contains(reason, "RunMinutes"))
    return {fmt::format("its {} has too little allowance left", owner),
            "lower resources.time, or ask for more allowance"};
  return {
      fmt::format("with the jobs that are running, it would be over its {}'s limit on {}", owner, resource)};
}

}  // namespace

Explanation explain_reason(const std::string& reason) {
  for (const KnownReason& known : kReasons) {
    if (reason.starts_with(known.start)) return {known.words, known.remedy, known.is_unschedulable};
  }
  if (reason.starts_with("Assoc") || reason.starts_with("QOS") || reason.starts_with("Max"))
    return explain_limit(reason);
  return {reason.empty() || reason == "None" ? "Slurm has not considered it yet" : "Slurm keeps it waiting"};
}

}  // namespace run::slurm
