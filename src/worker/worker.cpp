#include "worker/worker.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/signals.hpp"
#include "layout/ports.hpp"
#include "plan/setup.hpp"
#include "worker/dialer.hpp"
#include "worker/master_port.hpp"
#include "worker/node.hpp"
#include "worker/ranks.hpp"

namespace run::worker {
namespace {

using layout::Launcher;
using protocol::Link;

protocol::Credentials credentials_for(const Assignment& job) {
  const layout::Layout& task = job.task;
  const std::string group =
      task.launcher == Launcher::kSlurm
          ? fmt::format("job {} step {}", task.job.value_or(0), task.step.value_or(0))
          : fmt::format("port {} run {}", task.master_port, job.config.text("run.name"));
  // A lone worker talks only to itself, and needs no key on disk.
  return {task.world_size == 1 ? random_hex(32) : protocol::load_key(job.env),
          group + (job.supervised ? fmt::format(" attempt {}", *job.supervised) : "")};
}

std::vector<int> lead_ports(const layout::Layout& task) {
  if (task.launcher == Launcher::kSlurm)
    return layout::lead_ports(task.job.value_or(0), task.step.value_or(0));
  return layout::lead_ports(static_cast<uint32_t>(task.master_port), 0);
}

// Of the settings that all workers must agree on.
std::string digest(const config::Config& config) {
  Json shared;
  for (const auto& [key, setting] : config.settings()) {
    if (!key.starts_with("launch.")) shared[key] = setting.value;
  }
  return protocol::hmac("settings", to_line(shared));
}

class Worker {
 public:
  explicit Worker(const Assignment& job)
      : job_(job),
        host_(job.task.launcher == Launcher::kSlurm
                  ? job.task.hosts.at(static_cast<size_t>(job.task.node_rank))
                  : host_name()),
        timeout_(job.config.duration("launch.timeout")),
        credentials_(credentials_for(job)),
        ranks_(loop_, host_,
               {[this](const Fault& fault) { on_failure(fault); }, [this] { tell(protocol::Ready{}); },
                [this] { tell(protocol::Done{}); }}) {}

  int run() {
    const Loop::Handle watch = loop_.watch(signals_.fd(), [this] { on_signals(); });
    if (job_.task.rank == 0) master_port_ = choose_master_port(job_.config, job_.task);
    if (job_.attempt) {
      lead(*job_.attempt);
    } else {
      dial();
    }
    loop_.run_until([this] { return status_ && ranks_.are_gone(); });
    return status_.value_or(kExitFailed);
  }

 private:
  // The lead's own worker joins like any other, over a socket pair.
  void lead(const AttemptRef& attempt) {
    lead_.emplace(loop_, job_.task, credentials_, attempt, timeout_);
    if (job_.task.world_size > 1) lead_->listen(lead_ports(job_.task));
    auto [ours, theirs] = socket_pair();
    lead_->admit(std::move(theirs));
    link_ = std::make_unique<Link>(loop_, std::move(ours), protocol::Role::kWorker, credentials_, handlers());
  }

  void dial() {
    const std::string host = plan::address_of(job_.config, job_.task, 0, job_.env);
    dialer_ = std::make_unique<Dialer>(loop_, host, lead_ports(job_.task), credentials_,
                                       [this](std::unique_ptr<Link> link) {
                                         link_ = std::move(link);
                                         link_->set_handlers(handlers());
                                         dial_timer_.reset();
                                         dialer_.reset();
                                         arrive();
                                       });
    // A little longer than the lead waits, so that it is the one to say who is missing.
    dial_timer_ =
        loop_.after(timeout_ + std::min<Duration>(timeout_, std::chrono::seconds(10)), [this, host] {
          throw Error(fmt::format("worker {} on {} did not reach the lead on {} in {}: {}", job_.task.rank,
                                  host_, host, format_duration(timeout_), dialer_->obstacle()),
                      dialer_->saw_other_key()
                          ? "where homes are not shared, set RUN_KEY before you submit"
                          : "if the nodes know each other by other names, set launch.master_addr");
        });
  }

  Link::Handlers handlers() {
    return {[this] { arrive(); }, [this](const protocol::Message& message) { on_message(message); },
            [this](const std::string& reason) { on_lead_lost(reason); }};
  }

  void arrive() {
    protocol::Arrive arrival{.worker = job_.task.rank,
                             .node = job_.task.node_rank,
                             .host = host_,
                             .master_port = master_port_.number,
                             .settings = digest(job_.config)};
    std::optional<Error> problem;
    try {
      if (job_.task.rank == 0) arrival.master_addr = master_address(job_.config, job_.task, job_.env);
    } catch (const Error& error) {
      problem = error;
    }
    arrived_ = true;
    tell(arrival);
    if (problem) fail_to_start(*problem);
  }

  void tell(const protocol::Message& message) {
    if (arrived_) link_->send(message);
  }

  void on_message(const protocol::Message& message) {
    try {
      if (const auto* attempt = std::get_if<protocol::Prepare>(&message)) {
        if (!failed_) prepare(*attempt);
      } else if (std::holds_alternative<protocol::Start>(message)) {
        if (!failed_) start_ranks();
      } else {
        if (const auto* finish = std::get_if<protocol::Finish>(&message)) status_ = finish->status;
        ranks_.end();
      }
    } catch (const Error& error) {
      fail_to_start(error);
    }
  }

  void prepare(const protocol::Prepare& attempt) {
    const Node& node = node_.emplace(job_.config, job_.task, attempt, credentials_.key, job_.env);
    const auto& setup = node.setup();
    if (!setup) return tell(protocol::Ready{});
    ranks_.set_up_node(setup->plan, node.cwd(), setup->log);
  }

  void start_ranks() {
    if (!node_) throw Error("the lead said to start too early");
    for (const Node::Program& rank : node_->ranks())
      ranks_.start(rank.rank, rank.plan, node_->cwd(), rank.log);
  }

  void fail_to_start(const Error& error) {
    fail({.cause = "setup",
          .host = host_,
          .detail = fmt::format("on {}: {}", host_, error.what()),
          .hint = error.hint()});
  }

  void on_failure(Fault fault) {
    if (const auto line = plan::failed_line(job_.config, fault.log_tail)) {
      fault.cause = "setup";
      fault.detail = fmt::format("on {}: {}", host_, *line);
    }
    fail(fault);
  }

  void fail(const Fault& fault) {
    if (!std::exchange(failed_, true)) tell(fault);
    ranks_.end();
  }

  void on_lead_lost(const std::string& reason) {
    if (status_) return;
    note("worker {} on {} lost the lead, and ends its ranks: {}", job_.task.rank, host_, reason);
    status_ = kExitFailed;
    ranks_.end();
  }

  void on_signals() {
    while (const auto signal = signals_.next()) {
      if (*signal == SIGCHLD) {
        ranks_.collect();
        continue;
      }
      // Slurm may send TERM twice. Only a second Ctrl-C means "now".
      if (*signal == SIGINT && std::exchange(interrupted_, true)) ranks_.kill();
      if (!arrived_) status_ = kExitFailed;
      fail({.cause = Fault::kInterrupted,
            .host = host_,
            .detail = fmt::format("the worker on {} got {}", host_, signal_name(*signal))});
    }
  }

  const Assignment& job_;
  Signals signals_ = Signals::for_parent();
  Loop loop_;
  std::string host_;
  Duration timeout_;
  protocol::Credentials credentials_;
  MasterPort master_port_;
  std::optional<Lead> lead_;
  std::unique_ptr<Dialer> dialer_;
  Loop::Handle dial_timer_;
  std::unique_ptr<Link> link_;
  std::optional<Node> node_;
  Ranks ranks_;  // after node_, so that the ranks are gone before their folder
  bool arrived_ = false;
  bool failed_ = false;
  bool interrupted_ = false;
  std::optional<int> status_;
};

}  // namespace

bool is_lead(const layout::Layout& task) {
  return task.launcher == Launcher::kSlurm ? task.node_rank == 0 && task.local_rank == 0 : task.rank == 0;
}

int run_worker(const Assignment& assignment) { return Worker(assignment).run(); }

}  // namespace run::worker
