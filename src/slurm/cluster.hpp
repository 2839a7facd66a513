#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

// The partitions, nodes and settings of a cluster.
namespace run::slurm {

// A group of nodes with the same CPUs, memory and GPUs.
struct NodeKind {
  int64_t count = 0;
  int64_t cpus = 0;
  int64_t memory = 0;                   // bytes
  std::map<std::string, int64_t> gpus;  // by type, which may be empty

  // Counts the GPUs of the given type, or all of them.
  int64_t gpu_count(const std::optional<std::string>& type = std::nullopt) const;

  // One GPU's fair share of the node, which must have a GPU. The memory is in bytes. It leaves out a
  // twentieth of the node's, since sinfo also counts what is reserved for the system.
  int64_t cpus_per_gpu() const { return std::max<int64_t>(1, cpus / gpu_count()); }
  int64_t memory_per_gpu() const { return memory / 20 * 19 / gpu_count(); }
};

struct Partition {
  std::string name;
  bool is_default = false;
  bool is_up = true;
  std::optional<Duration> max_time;
  int64_t min_nodes = 0;  // of one job
  std::optional<int64_t> max_nodes;
  std::vector<NodeKind> kinds;

  // The most common kind of node that has GPUs of the given type, or any; null if there is none.
  const NodeKind* gpu_kind(const std::optional<std::string>& type = std::nullopt) const;

  // "4 nodes with 8 CPUs, 15G and 4 GPUs; up to 2d"
  std::string describe() const;
};

// Splits the lines that start with | into `count` fields each, and skips all other lines. Our sinfo and
// squeue formats start with |. The last field may contain more of them.
std::vector<Strings> rows_in(const std::string& output, size_t count);

// sinfo's format for read_partitions.
constexpr const char* kPartitionFormat = "|%P|%a|%l|%s|%D|%c|%m|%G";
std::vector<Partition> read_partitions(const std::string& sinfo);

// The maximum number of tasks in a job array, according to the output of `scontrol show config`. It is 0 if
// arrays are disabled.
int64_t read_array_limit(const std::string& settings);

// The value of a setting in that output or in slurm.conf; empty if it is not there.
std::string setting_in(const std::string& settings, std::string_view name);

}  // namespace run::slurm
