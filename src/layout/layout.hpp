#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/env.hpp"
#include "base/text.hpp"

namespace run::layout {

enum class Launcher : uint8_t { kTorchElastic, kMpi, kSlurm, kManual, kSingle };

std::string_view name_of(Launcher launcher);

// The position of one process among all the processes that its launcher started.
struct Layout {
  Launcher launcher = Launcher::kSingle;
  std::optional<uint32_t> job;        // Slurm's number for the job
  std::optional<uint32_t> step;       // Slurm's number for the job step
  std::optional<std::string> job_id;  // as Slurm's commands take it: "1234", or "1234_7" in an array
  Strings hosts;                      // empty if the launcher does not report them
  std::vector<int> tasks_per_node;    // one count for each host
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  int local_world_size = 1;
  bool local_size_known = true;  // if not, local_world_size is only a lower bound
  int node_rank = 0;
  std::string master_addr = "127.0.0.1";  // empty if mpirun spans nodes and MASTER_ADDR is unset
  int master_port = 0;
  bool master_port_given = false;  // if false, the next port is tried when this one is taken

  // Returns the number of nodes and of ranks per node. Returns nothing if the ranks per node are unknown, or
  // are known to differ between nodes.
  std::optional<std::pair<int, int>> shape() const {
    const bool even = local_size_known && world_size % local_world_size == 0 &&
                      std::ranges::adjacent_find(tasks_per_node, std::not_equal_to()) == tasks_per_node.end();
    return even ? std::optional(std::pair(world_size / local_world_size, local_world_size)) : std::nullopt;
  }
  bool on_one_node() const { return world_size == 1 || (local_size_known && local_world_size == world_size); }
};

// Reads the variables of the innermost launcher. Throws a UsageError that names any that are missing,
// malformed or inconsistent.
Layout detect(const Env& env);

// The layout of a single process. It ignores any launcher that started this process.
Layout single(const Env& env);

// The layout of one of several machines that the user started without Slurm, with one task each.
Layout by_hand(const Env& env, int node_rank, int nodes, const std::string& master_addr);

// The name of the host that this task is on.
std::string host_of(const Layout& task);

// Removes the brackets from an IPv6 address, as resolvers require: "[::1]" becomes "::1".
std::string without_brackets(const std::string& address);

// The id of the current Slurm job, in the form that Slurm's commands accept.
std::optional<std::string> job_id(const Env& env);

// The layout of a task's rank number `index`, when every task starts `ranks_per_task` ranks.
Layout rank_within(const Layout& task, int ranks_per_task, int index);

}  // namespace run::layout
