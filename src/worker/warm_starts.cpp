#include "worker/warm_starts.hpp"

#include <fmt/format.h>

#include "base/random.hpp"
#include "worker/memory.hpp"

namespace run::worker {
namespace {

// A process that has imported PyTorch holds about 400 MB, and the program may not yet have reached its peak.
std::string find_lack_of_memory(const Memory& memory, int64_t ranks_on_node, bool has_launched) {
  const int64_t needed = has_launched ? std::max(ranks_on_node << 28, memory.total / 10)
                                      : std::max(ranks_on_node << 30, memory.total / 5);
  if (memory.available >= needed) return "";
  return fmt::format("only {} of {} of memory were free on {}", format_size(memory.available),
                     format_size(memory.total), host_name());
}

std::string new_socket_name() { return "run-" + random_hex(12); }

// run_frameworks/import_log.py writes this file.
uintmax_t size_of_import_log(const fs::path& local_dir, int rank) {
  std::error_code missing;
  const uintmax_t size = fs::file_size(local_dir / fmt::format(".run-imports-{}", rank), missing);
  return missing ? 0 : size;
}

}  // namespace

WarmStarts::WarmStarts(Loop& loop, int ranks_on_node, Loop::Callback before_launch)
    : loop_(loop),
      ranks_on_node_(ranks_on_node),
      before_launch_(std::move(before_launch)),
      next_socket_(new_socket_name()),
      background_(loop) {}

Sockets WarmStarts::next_sockets() {
  std::string now = std::exchange(next_socket_, new_socket_name());
  return {std::move(now), next_socket_};
}

void WarmStarts::keep_ready(const Node& node, bool has_stepped) {
  if (!node.ranks.front().next || !obstacle_.empty() || std::exchange(is_looking_, true)) return;
  background_.call(
      [node] {
        std::map<int, uintmax_t> sizes;
        for (const Node::Program& one : node.ranks)
          sizes[one.rank] = size_of_import_log(node.local_dir, one.rank);
        return std::pair(sizes, tightest_memory());
      },
      [this, node, has_stepped](const auto& found) {
        const auto& [sizes, memory] = found;
        is_looking_ = false;
        if (attempt_ != node.attempt) return;
        const bool has_launched =
            std::ranges::any_of(ranks_, [](const auto& rank) { return rank.second.imported > 0; });
        obstacle_ = find_lack_of_memory(memory, ranks_on_node_, has_launched);
        if (!obstacle_.empty()) return ranks_.clear();
        for (const Node::Program& one : node.ranks)
          follow_imports(node, one, sizes.at(one.rank), has_stepped);
      });
}

void WarmStarts::follow_imports(const Node& node, const Node::Program& program, uintmax_t size,
                                bool has_stepped) {
  Rank& rank = ranks_[program.rank];
  const bool has_paused = std::exchange(rank.seen, size) == size;
  if (size == rank.imported || !(has_paused || has_stepped)) return;
  if (!rank.process || rank.process->found_nothing_to_import()) {
    launch(node, program, rank);
  } else if (!rank.process->import_more()) {
    return;
  }
  rank.imported = size;
}

void WarmStarts::launch(const Node& node, const Node::Program& program, Rank& rank) try {
  rank.process = std::make_shared<WaitingProcess>(loop_);
  plan::Rank next = program.next.value_or(plan::Rank{});
  next.env["RUN_WARM_SOCKET"] = rank.process->address();
  before_launch_();
  const auto started = std::make_shared<Ranks::Process>();
  background_.post([=, cwd = node.cwd] { *started = Ranks::start(program.rank, next, cwd, program.log); },
                   [this, started, waiting = std::weak_ptr(rank.process)](const std::optional<Error>& error) {
                     if (error) obstacle_ = error->what();
                     // If no one waits for it any more, it cannot connect, and exits.
                     if (const auto process = waiting.lock(); process && !error)
                       process->set_process(*started);
                   });
} catch (const Error& error) {
  obstacle_ = error.what();
}

void WarmStarts::choose(const Node& node, protocol::Ready& ready) {
  const auto before = std::exchange(attempt_, node.attempt);
  std::string why_cold = std::exchange(obstacle_, {});
  if (why_cold.empty()) why_cold = node.ranks.front().plan.warm_start.obstacle;
  if (before != node.attempt - 1) ranks_.clear();
  for (auto& [number, rank] : ranks_) {
    if (why_cold.empty() && rank.process) why_cold = rank.process->why_cold();
    if (why_cold.empty() && rank.seen == 0)
      why_cold =
          "the rank's Python did not log its imports; its wrapper must pass PYTHONPATH on, and show it "
          "RUN_LOCAL_DIR";
    const bool is_warm = rank.process && rank.process->is_ready();
    ready.is_warm |= is_warm;
    rank = {is_warm ? rank.process : nullptr};
  }
  if (before) ready.why_cold = why_cold;
}

std::optional<Ranks::Process> WarmStarts::release(const Node::Program& rank) {
  const auto process = std::exchange(ranks_[rank.rank].process, nullptr);
  ranks_.erase(rank.rank);
  return process && process->is_ready() ? std::optional(process->release(rank.plan)) : std::nullopt;
}

std::vector<pid_t> WarmStarts::processes() const {
  std::vector<pid_t> pids;
  for (const auto& [number, rank] : ranks_) {
    if (const auto pid = rank.process ? rank.process->pid() : std::nullopt) pids.push_back(*pid);
  }
  return pids;
}

}  // namespace run::worker
