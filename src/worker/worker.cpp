#include "worker/worker.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "config/training.hpp"
#include "coordinator/coordinator.hpp"
#include "diagnose/log_patterns.hpp"
#include "plan/setup.hpp"
#include "protocol/dialer.hpp"
#include "worker/clients.hpp"
#include "worker/local_dir.hpp"
#include "worker/master_port.hpp"
#include "worker/node.hpp"
#include "worker/open_saves.hpp"
#include "worker/ranks.hpp"
#include "worker/rendezvous.hpp"
#include "worker/save_guard.hpp"
#include "worker/stack_dump.hpp"

namespace run::worker {
namespace {

using layout::Launcher;
using protocol::Link;

class Worker {
 public:
  explicit Worker(const Assignment& job)
      : job_(job),
        host_(coordinator::host_of(job.task)),
        timing_(job.config),
        credentials_(credentials_for(job)),
        clients_(loop_, host_,
                 {[this](const protocol::Message& message) { tell(message); }, [this] { beat(); }}),
        ranks_(loop_, host_,
               {[this](const Fault& fault) { on_failure(fault); }, [this] { on_node_set_up(); },
                [this] { on_ranks_gone(); }}),
        guard_(loop_, [this] { return saves_under_way(); }) {}

  Result run() {
    const Loop::Handle watch = loop_.watch(signals_.fd(), [this] { on_signals(); });
    if (job_.task.rank == 0) master_port_ = choose_master_port(job_.config, job_.task);
    if (job_.attempt) {
      lead(*job_.attempt);
    } else {
      dial();
    }
    loop_.run_until([this] { return status_ && ranks_.are_gone(); });
    return {status_.value_or(kExitFailed), lost_lead_, lead_ && lead_->lost_supervisor()};
  }

 private:
  // The coordinator's own worker joins like any other, over a socket pair.
  void lead(const store::AttemptRef& attempt) {
    coordinator::WorkerConnections& crew =
        lead_.emplace(loop_, job_.config, job_.task, credentials_, attempt, job_.supervisor()).crew();
    if (job_.task.world_size > 1) crew.listen(coordinator_ports(job_.task));
    auto [ours, theirs] = socket_pair();
    crew.admit(std::move(theirs));
    link_ = std::make_unique<Link>(loop_, std::move(ours), protocol::Role::kDialer, credentials_, handlers());
  }

  void dial() {
    const std::string host = plan::address_of(job_.config, job_.task, 0, job_.env);
    dialer_ = std::make_unique<protocol::Dialer>(loop_, host, coordinator_ports(job_.task), credentials_,
                                                 [this](std::unique_ptr<Link> link) {
                                                   link_ = std::move(link);
                                                   link_->set_timeout(timing_.heartbeat);
                                                   link_->set_handlers(handlers());
                                                   timer_.reset();
                                                   dialer_.reset();
                                                   arrive();
                                                 });
    // A little longer than the coordinator waits, so that it is the one to say who is missing.
    timer_ = loop_.after(
        timing_.arrival + std::min<Duration>(timing_.arrival, std::chrono::seconds(10)), [this, host] {
          give_up(Error(
              fmt::format("worker {} on {} did not reach the coordinator on {} in {}: {}", job_.task.rank,
                          host_, host, format_duration(timing_.arrival), dialer_->obstacle()),
              dialer_->saw_other_key()
                  ? "set RUN_KEY to the same secret on all nodes"
                  : "if the nodes know each other by other names, set launch.master_addr"));
        });
  }

  Link::Handlers handlers() {
    return {[this] { arrive(); },
            [this](const protocol::Message& message) {
              std::visit([this](const auto& one) { on(one); }, message);
            },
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
    if (arrived_ && !lost_lead_) link_->send(message);
  }

  void on(const protocol::Prepare& attempt) {
    if (failed_) return;
    try {
      const store::RunFolder folder{attempt.run_dir};
      if (const auto glob = plan::checkpoint_glob(job_.config, attempt.run_id))
        open_saves_.emplace(checkpoint::Pattern(folder, *glob), job_.task.rank == 0);
      const auto supervisor = job_.supervisor();
      // Under a supervisor it lasts for the allocation, in which the node's number may change.
      const LocalDir& local =
          supervisor ? local_dir_.emplace(supervisor->secret, host_, job_.task.local_rank == 0, job_.env)
                     : local_dir_.emplace(
                           credentials_.key,
                           fmt::format("{} {} {}", attempt.run_dir, attempt.attempt, job_.task.node_rank),
                           job_.task.local_rank == 0, job_.env);
      const Node& node =
          node_.emplace(job_.config, job_.task, attempt, local.path(), clients_.address(), job_.env);
      clients_.open(
          {{folder, attempt.run_id, attempt.attempt}, config::checkpoint_interval(job_.config).steps});
      const auto& setup = node.setup();
      if (!setup || local.is_set_up()) return tell(protocol::Ready{});
      ranks_.set_up_node(setup->plan, node.cwd(), setup->log);
    } catch (const Error& error) {
      fail_to_start(error);
    }
  }

  void on_node_set_up() {
    try {
      // What it left running ends with this attempt, so the next must start that again.
      if (local_dir_ && !has_children()) local_dir_->mark_set_up();
      tell(protocol::Ready{});
    } catch (const Error& error) {
      fail_to_start(error);
    }
  }

  void on(const protocol::Start& /*start*/) {
    try {
      if (failed_ || !node_) return;
      for (const Node::Program& rank : node_->ranks())
        ranks_.start(rank.rank, rank.plan, node_->cwd(), rank.log);
    } catch (const Error& error) {
      fail_to_start(error);
    }
    started_ = true;
    tick();
  }

  // Ticks are counted, not the time between them: we may have been suspended, along with the coordinator.
  void tick() {
    if (lead_silent_ >= (lead_answers_ ? timing_.lease() : timing_.arrival)) {
      // Should the coordinator wake up, this tells it that the fault is its own.
      tell(Fault{.cause = cause::kNodeLost});
      return on_lead_lost("it has not answered for " + format_duration(lead_silent_));
    }
    lead_silent_ += timing_.tick;
    send_pulse(clients_.tick(timing_.tick));
    timer_ = loop_.after(timing_.tick, [this] { tick(); });
  }

  void beat() { send_pulse(clients_.heartbeat()); }

  void send_pulse(protocol::Heartbeat heartbeat) {
    if (!started_) return;
    heartbeat.finished = ranks_.one_that_finished();
    if (timing_.limits.silence) heartbeat.output = ranks_.output_bytes();
    if (stopping_since_ && open_saves_)
      heartbeat.saving |= guard_.is_saving() || !open_saves_->files(std::nullopt).empty();
    tell(heartbeat);
  }

  // Until the stop signal has been sent, only the saves that it would cut short count.
  Strings saves_under_way() {
    const bool before_signal = !signal_sent_ && !failed_;
    Strings saves = open_saves_
                        ? open_saves_->files(before_signal ? std::optional(stop_signal()) : std::nullopt)
                        : Strings();
    if (!before_signal || ranks_.not_ready_for(stop_signal()).empty()) return saves;
    if (const auto step = clients_.heartbeat().saving_step)
      saves.push_back(fmt::format("the checkpoint of step {}", *step));
    if (const auto folder = open_saves_ ? open_saves_->unfinished_folder() : std::nullopt)
      saves.push_back(*folder);
    return saves;
  }

  int stop_signal() const { return signal_named(job_.config.text("recovery.stop_signal")); }

  // A program may keep a matching file open for good, so the stop signal waits no longer than a hang may
  // last.
  Clock::time_point stop_deadline() const {
    const auto& limit = timing_.limits.hang;
    return limit && stopping_since_ ? *stopping_since_ + *limit : Clock::time_point::max();
  }

  void on(const protocol::HeartbeatReply& /*echo*/) {
    std::tie(lead_answers_, lead_silent_) = std::pair(true, Duration::zero());
  }

  void on(const protocol::Fence& fence) {
    std::vector<int> running;
    for (const Ranks::Process& process : ranks_.running()) running.push_back(process.rank.value_or(0));
    protocol::Passed passed = clients_.fence(running);
    if (fence.stop) {
      if (!stopping_since_) stopping_since_ = Clock::now();
      passed.saving = passed.calls == 0 && Clock::now() < stop_deadline() && guard_.is_saving();
      beat();
    }
    tell(passed);
  }

  void on(const protocol::Decision& decision) {
    if (!stopping_since_ && (decision.stop || decision.signal)) stopping_since_ = Clock::now();
    if (decision.signal) send_stop_signal();
    clients_.decide(decision);
  }

  void send_stop_signal() {
    // A save through the client has a new folder, so only the program's own files need it paused.
    const auto targets = open_saves_ ? ranks_.not_ready_for(stop_signal()) : std::vector<ProcessInfo>();
    guard_.after_save(stop_deadline(), targets, [this] {
      signal_sent_ = true;
      ranks_.ask_to_stop(stop_signal());
    });
  }

  void on(const protocol::Latest& latest) { clients_.answer(latest); }
  void on(const protocol::Committed& committed) { clients_.answer(committed); }

  void on(const protocol::DumpStacks& /*inspect*/) {
    ranks_.hold();
    std::vector<StackDump::Subject> subjects;
    for (const Ranks::Process& process : ranks_.running())
      clients_.fill_in(
          subjects.emplace_back(StackDump::Subject{process, {process.rank.value_or(0), host_}}).report);
    inspection_.emplace(loop_, std::move(subjects), [this](const protocol::Report& report) { tell(report); });
  }

  void on(const protocol::Abort& abort) {
    failed_ = true;
    guard_.cancel();
    if (abort.now) return ranks_.kill();
    // Another rank's failure must not cut the save of this one, which may be rewriting its only file.
    ranks_.hold();
    guard_.after_save(Clock::now() + plan::kAbortTimeout * 3 / 4, {}, [this] { ranks_.end(); });
  }

  void on(const protocol::Finish& finish) {
    status_ = finish.status;
    if (finish.keep_local && local_dir_) local_dir_->keep();
    ranks_.end();
  }

  template <typename Other>
  void on(const Other& /*not_for_a_worker*/) {}

  void fail_to_start(const Error& error) {
    failed_ = true;
    tell(diagnose::explain(
        {.cause = cause::kSetup,
         .host = host_,
         .detail = fmt::format("on {}: {}", host_, error.what()),
         .hint = error.hint(),
         .blame = dynamic_cast<const NodeError*>(&error) != nullptr ? Blame::kNode : Blame::kNone},
        ""));
  }

  void on_failure(Fault fault) {
    if (const auto line = plan::failed_line(job_.config, fault.log_tail)) {
      fault.cause = cause::kSetup;
      fault.detail = fmt::format("on {}: {}", host_, *line);
    }
    clients_.drain();
    if (clients_.have_stopped()) return;
    if (fault.rank) fault.step = clients_.step_of(*fault.rank);
    beat();
    tell(fault);
  }

  void on_ranks_gone() {
    clients_.drain();
    beat();
    tell(protocol::Done{ranks_.were_cut_short() || clients_.were_told_to_stop()});
  }

  void on_lead_lost(const std::string& reason) {
    if (!status_)
      give_up(Error(fmt::format("worker {} on {} lost the coordinator, and kills its ranks: {}",
                                job_.task.rank, host_, reason)));
  }

  // A successor may be about to start, so the ranks get no time to write anything.
  void give_up(const Error& error) {
    lost_lead_ = true;
    status_ = kExitFailed;
    timer_.reset();
    ranks_.kill();
    report(error);
  }

  void on_signals() {
    while (const auto signal = signals_.next()) {
      if (*signal == SIGCHLD) {
        ranks_.collect();
      } else if (Signals::is_warning(*signal) &&
                 !job_.config.resumable().value_or(clients_.heartbeat().client)) {
        ranks_.pass_on(*signal);  // stopping it early would only lose more
      } else if (!arrived_) {
        status_ = kExitInterrupted;
        ranks_.end();
      } else if (*signal == SIGQUIT || (*signal == SIGINT && std::exchange(interrupted_, true))) {
        tell(protocol::Abort{});  // Slurm may send TERM twice, so only these mean "now"
      } else {
        tell(protocol::Stop{*signal});
      }
    }
  }

  const Assignment& job_;
  Signals signals_ = Signals::for_parent();
  Loop loop_;
  std::string host_;
  plan::Timing timing_;
  protocol::Credentials credentials_;
  MasterPort master_port_;
  std::optional<coordinator::Coordinator> lead_;
  std::unique_ptr<protocol::Dialer> dialer_;
  std::unique_ptr<Link> link_;
  Loop::Handle timer_;
  std::optional<OpenSaves> open_saves_;
  std::optional<LocalDir> local_dir_;
  std::optional<Node> node_;
  Clients clients_;
  Ranks ranks_;  // after local_dir_, so that the ranks are gone before their folder
  SaveGuard guard_;
  std::optional<StackDump> inspection_;

  Duration lead_silent_{};
  bool lead_answers_ = false;  // until it has, it may be held up by starting its own ranks
  bool arrived_ = false;
  bool started_ = false;
  std::optional<Clock::time_point> stopping_since_;
  bool signal_sent_ = false;
  bool failed_ = false;
  bool interrupted_ = false;
  bool lost_lead_ = false;
  std::optional<int> status_;
};

}  // namespace

std::optional<protocol::SupervisorAddress> Assignment::supervisor() const {
  return supervised ? protocol::SupervisorAddress::from(env, task.launcher == Launcher::kSlurm)
                    : std::nullopt;
}

bool hosts_coordinator(const layout::Layout& task) {
  return task.launcher == Launcher::kSlurm ? task.node_rank == 0 && task.local_rank == 0 : task.rank == 0;
}

Result run_worker(const Assignment& assignment) { return Worker(assignment).run(); }

void tidy_node(const Assignment& assignment) {
  if (const auto supervisor = assignment.supervisor())
    const LocalDir removed(supervisor->secret, coordinator::host_of(assignment.task), /*owner=*/true,
                           assignment.env);
}

}  // namespace run::worker
