#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/text.hpp"
#include "base/units.hpp"

// What a cluster has to offer.
namespace run::slurm {

// Nodes that are alike.
struct NodeKind {
  int64_t count = 0;
  int64_t cpus = 0;
  int64_t memory = 0;                   // bytes
  std::map<std::string, int64_t> gpus;  // by type, which may be empty

  // Of the type, or of any.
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

// The lines that our formats asked for, which start with |, split into at most `count` fields.
std::vector<Strings> rows_in(const std::string& output, size_t count);

// sinfo's format for read_partitions.
constexpr const char* kPartitionFormat = "|%P|%a|%l|%s|%D|%c|%m|%G";
std::vector<Partition> read_partitions(const std::string& sinfo);

// The most tasks that one job array may have, by the lines of `scontrol show config`. 0 if there are no
// arrays.
int64_t read_array_limit(const std::string& settings);

// The value of one such line, or of a line of slurm.conf; empty if there is none.
std::string setting_in(const std::string& settings, std::string_view name);

}  // namespace run::slurm
