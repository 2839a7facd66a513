#include "worker/ranks.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"

namespace run::worker {
namespace {

constexpr Duration kGrace = std::chrono::seconds(5);

}  // namespace

Ranks::Ranks(Loop& loop, std::string host, Handlers handlers)
    : loop_(loop), host_(std::move(host)), handlers_(std::move(handlers)) {
  adopt_orphans();
}

Ranks::~Ranks() {
  try {
    kill_descendants();
  } catch (const std::exception& error) {
    report(error);
  }
}

void Ranks::set_up_node(const plan::Rank& program, const fs::path& cwd, const fs::path& log) {
  spawn_one(std::nullopt, program, cwd, log);
}

void Ranks::start(int rank, const plan::Rank& program, const fs::path& cwd, const fs::path& log) {
  spawn_one(rank, program, cwd, log);
  started_ = true;
}

void Ranks::spawn_one(std::optional<int> rank, const plan::Rank& program, const fs::path& cwd,
                      const fs::path& log) {
  const Fd file = open_for_append(log);
  const off_t log_start = size_of(file);
  const pid_t pid =
      spawn({.argv = program.argv, .env = program.env, .cwd = cwd, .out = file.get(), .err = file.get()});
  processes_.push_back({rank, pid, log, log_start});
}

void Ranks::collect() {
  std::optional<Fault> fault;
  while (const auto child = reap()) {
    const auto process = std::ranges::find(processes_, child->pid, &Process::pid);
    if (process == processes_.end() || !std::exchange(process->running, false)) continue;
    if (child->exit.ok() && !ending_ && !process->rank) handlers_.node_is_set_up();
    if (!child->exit.ok() && !ending_ && !fault) fault = describe(*process, child->exit);
  }
  // An empty group's number may be given out again, so it must not be signalled later.
  std::erase_if(processes_,
                [](const Process& process) { return !process.running && ::kill(-process.pid, 0) != 0; });
  if (fault) handlers_.failed(*fault);
  if (!started_ && !ending_) return;  // a child that we inherited, or the set-up
  // While ending, a rank's children get the grace too: under a shell, one of them is the program.
  const bool waiting = ending_ ? !processes_.empty() : std::ranges::any_of(processes_, &Process::running);
  if (!waiting) kill();
}

void Ranks::end() {
  if (gone_ || std::exchange(ending_, true)) return;
  for (const Process& process : processes_) {
    ::kill(-process.pid, SIGTERM);
    ::kill(-process.pid, SIGCONT);
  }
  kill_timer_ = loop_.after(processes_.empty() ? Duration::zero() : kGrace, [this] { kill(); });
}

void Ranks::kill() {
  if (std::exchange(gone_, true)) return;
  kill_timer_.reset();
  kill_descendants();
  processes_.clear();
  handlers_.gone();
}

Fault Ranks::describe(const Process& process, const Exit& exit) const {
  const char* cause = exit.signal != 0 ? "signal" : "exit";
  return {.cause = process.rank ? cause : "setup",
          .rank = process.rank,
          .host = host_,
          .detail =
              fmt::format("{} on {} {}", process.rank ? fmt::format("rank {}", *process.rank) : "setup.node",
                          host_, exit.describe()),
          .hint = exit.signal == SIGKILL ? "if no one killed it, the node or the job ran out of memory" : "",
          .log_tail = tail_of(process.log, process.log_start),
          .log = process.log.filename()};
}

}  // namespace run::worker
