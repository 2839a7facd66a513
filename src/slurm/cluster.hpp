#pragma once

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
};

struct Partition {
  std::string name;
  bool is_default = false;
  bool is_up = true;
  std::optional<Duration> max_time;
  int64_t min_nodes = 0;  // of one job
  std::optional<int64_t> max_nodes;
  std::vector<NodeKind> kinds;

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
