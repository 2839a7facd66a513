#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

// What Slurm's accounting database allows the user.
namespace run::slurm {

struct Limits {
  std::optional<Duration> time;              // of one job
  std::optional<int64_t> jobs;               // that are queued or running
  std::map<std::string, int64_t> resources;  // of one job, by Slurm's names "node", "cpu" and "gres/gpu"

  // "up to 1d, 16 GPUs, 20 jobs in the queue"
  std::string describe() const;
};

struct Qos {
  Limits limits;
  Strings preempted_by;
  Duration grace_time{};
};

// The user's use of one account, on one partition or on all.
struct Association {
  std::string account;
  std::string partition;
  Strings qos;  // the default one first
  Limits limits;
};

struct Accounting {
  std::vector<Association> associations;  // those of the default account first
  std::map<std::string, Qos> qos;

  Strings accounts() const;
  // Returns the association that a job would use, or null. An empty `account` is the default one.
  const Association* find(const std::string& account, const std::string& partition) const;
  // A limit of the QOS replaces the association's. An empty `qos_name` is the default one.
  Limits limits_of(const Association& association, const std::string& qos_name = "") const;
  // "up to 1d; preempted by urgent, with 30s of grace"
  std::string describe(const Association& association, const std::string& qos_name) const;
};

// sacctmgr's formats for read_accounting.
constexpr const char* kAssociationFormat =
    "format=MaxWall,MaxSubmit,MaxTRES,Cluster,DefaultAccount,Account,Partition,DefaultQOS,QOS";
constexpr const char* kQosFormat = "format=MaxWall,MaxSubmitPU,MaxTRES,MaxTRESPU,Name,GraceTime,Preempt";
Accounting read_accounting(const std::string& associations, const std::string& qos,
                           const std::string& cluster);

// "GPU" for "gres/gpu"
std::string noun_of(const std::string& resource);

}  // namespace run::slurm
