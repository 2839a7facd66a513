#include "worker/worker.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/random.hpp"
#include "base/signals.hpp"
#include "layout/devices.hpp"
#include "layout/ports.hpp"
#include "worker/dialer.hpp"
#include "worker/local_dir.hpp"
#include "worker/master_port.hpp"
#include "worker/ranks.hpp"

namespace run::worker {
namespace {

using layout::Launcher;
using protocol::Link;

protocol::Credentials credentials_for(const Assignment& job) {
  const layout::Layout& task = job.task;
  const std::string group = task.launcher == Launcher::kSlurm
                                ? fmt::format("job {} step {}", task.job.value_or(0), task.step.value_or(0))
                                : fmt::format("port {}", task.master_port);
  // A lone worker talks only to itself, and needs no key on disk.
  return {task.world_size == 1 ? random_hex(32) : protocol::load_key(job.env),
          group + (job.supervised ? fmt::format(" attempt {}", *job.supervised) : "")};
}

std::vector<int> lead_ports(const layout::Layout& task) {
  if (task.launcher == Launcher::kSlurm)
    return layout::lead_ports(task.job.value_or(0), task.step.value_or(0));
  return layout::lead_ports(static_cast<uint32_t>(task.master_port), 0);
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
               {[this](const Fault& fault) { fail(fault); }, [this] { tell(protocol::Done{}); }}) {}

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
    protocol::Arrive arrival{.worker = job_.task.rank, .node = job_.task.node_rank, .host = host_};
    if (job_.task.rank == 0) {
      arrival.master_addr = plan::address_of(job_.config, job_.task, job_.task.node_rank, job_.env);
      arrival.master_port = master_port_.number;
    }
    arrived_ = true;
    tell(arrival);
  }

  void tell(const protocol::Message& message) {
    if (arrived_) link_->send(message);
  }

  void on_message(const protocol::Message& message) {
    if (const auto* start = std::get_if<protocol::Start>(&message)) {
      if (!failed_) start_ranks(*start);
      return;
    }
    if (const auto* finish = std::get_if<protocol::Finish>(&message)) status_ = finish->status;
    ranks_.end();
  }

  void start_ranks(const protocol::Start& start) {
    const int count = plan::ranks_per_task(job_.config, job_.task);
    layout::Layout place = layout::rank_within(job_.task, count, 0);
    try {
      const store::RunFolder folder{start.run_dir};
      const fs::path cwd = store::read_info(folder).at("cwd").get<std::string>();
      const std::string token =
          protocol::hmac(credentials_.key, fmt::format("local {} {}", start.run_dir, start.attempt));
      local_dir_.emplace(job_.task, token.substr(0, 12), job_.env);
      const plan::Site site{folder.dir,         folder.config(), folder.program("run-train"),
                            local_dir_->path(), start.attempt,   usable_cpus()};
      for (int index = 0; index < count; ++index) {
        place = layout::rank_within(job_.task, count, index);
        std::tie(place.master_addr, place.master_port) = std::tie(start.master_addr, start.master_port);
        const plan::Rank program = plan::plan_rank(job_.config, place, site, job_.env);
        check_gpus(place, program.env);
        ranks_.start(place.rank, program, cwd, folder.rank_log(place.rank));
      }
    } catch (const Error& error) {
      fail({"start", place.rank, host_, fmt::format("rank {} on {}: {}", place.rank, host_, error.what()),
            error.hint()});
    }
  }

  // As far as the environment tells. The program itself finds out whether the devices work.
  void check_gpus(const layout::Layout& place, const Env& env) const {
    const int asked = job_.config.count("resources.gpus_per_node");
    const auto visible = layout::visible_gpus(env);
    if (asked == 0 || !visible || job_.config.find<std::string>("train.device") == "cpu") return;
    if (*visible == 0) layout::check_gpu_count(asked, 0, env);
    layout::pick_gpu(place, *visible, env, job_.config.flag("launch.share_gpus"));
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
      if (!arrived_) status_ = kExitInterrupted;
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
  std::optional<LocalDir> local_dir_;
  Ranks ranks_;  // after local_dir_, so that the ranks are gone before their folder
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
