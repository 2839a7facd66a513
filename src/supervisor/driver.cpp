#include "supervisor/driver.hpp"

#include <unistd.h>

#include "base/acceptor.hpp"
#include "base/back_off.hpp"
#include "base/background.hpp"
#include "base/machine_runner.hpp"
#include "base/process_tree.hpp"
#include "base/signals.hpp"
#include "diagnose/log_patterns.hpp"
#include "plan/job.hpp"
#include "protocol/link.hpp"
#include "store/programs.hpp"
#include "store/sweep.hpp"
#include "supervisor/evaluations.hpp"
#include "supervisor/failover.hpp"
#include "supervisor/job_step_command.hpp"
#include "supervisor/machine.hpp"
#include "supervisor/real_job_access.hpp"
#include "supervisor/requeue.hpp"

namespace run::supervisor {
namespace {

constexpr int kFileRetries = 9;  // with back-off, about eight minutes in all

// With spares, Slurm's choice would depend on whether the backup supervisors' job step has started first.
Strings first_nodes_of(const Context& run, const plan::NodeCounts& counts) {
  if (!run.allocation.job_id) return {};
  Strings nodes = hosts_in(lookup(run.env, "SLURM_JOB_NODELIST").value_or(""));
  const bool has_spares = run.allocation.batch && nodes.size() > counts.full();
  nodes.resize(has_spares || nodes.size() < counts.full() ? counts.fitting(nodes.size()) : 0);
  return nodes;
}

// A sweep is submitted much sooner if each point gets its Python files only when it starts.
void add_client_to_point(const Context& run) {
  if (run.folder.is_point() && !run.config.uses_recipe())
    store::keep_client(run.folder, store::Sweep{run.folder.dir.parent_path()}.point(0));
}

Settings settings_of(const Context& run, int launch, const std::optional<Fault>& set_up_fault) {
  const config::Config& config = run.config;
  const Rules rules = Rules::of(config, run.folder);
  const bool is_batch = run.allocation.batch;
  return {run.folder,
          run.folder.label(),
          run.allocation.job_id ? run.allocation.node : host_name(),
          {run.allocation, launch, is_batch ? plan::warning_signal(config) : 0,
           config.duration("recovery.stop_margin"), rules.total_time},
          rules,
          plan::Timing::of(config),
          is_batch && !run.allocation.is_shared && run.allocation.life == 0 && !rules.resumable &&
              !plan::has_own_option(config, "no-requeue"),
          set_up_fault,
          first_nodes_of(run, rules.nodes),
          config.has("evaluate.config") || run.is_evaluation};
}

void wait_for_earlier_job(JobAccess& access, const store::History& history) {
  const auto until = Clock::now() + kLongestWaitForEarlierJob;
  for (int tries = 1;
       Clock::now() < until && !Signals::ending_is_pending() && earlier_job_may_have_ranks(access, history);
       ++tries)
    std::this_thread::sleep_for(back_off(tries, std::chrono::seconds(4)));
}

// Connects the supervisor's state machine to srun, the coordinator, the signals, Slurm and the run folder.
class Driver {
 public:
  Driver(const Context& run, RealJobAccess& access, JobStepCommand& command, Settings settings,
         const Signals& signals)
      : run_(run),
        access_(access),
        command_(command),
        signals_(signals),
        rules_(settings.rules),
        timing_(settings.timing),
        runner_(loop_, Machine(std::move(settings)),
                [this](const Machine::Effect& effect) {
                  std::visit([this](const auto& one) { perform(one); }, effect);
                }),
        acceptor_(loop_, command.listener(), [this](Fd socket) { admit(std::move(socket)); }),
        slurm_thread_(loop_),
        evaluation_thread_(loop_),
        background_(loop_) {
    if (has_children()) helpers_ = ProcessTree::scan().descendants(getpid());
  }

  int run(int first_attempt, const store::History& history) {
    const Loop::Handle watch = loop_.watch(signals_.fd(), [this] { read_signals(); });
    runner_.dispatch(claimed(first_attempt, history));
    loop_.run_until([this] { return runner_.machine().exit_status().has_value(); });
    return runner_.machine().exit_status().value_or(kExitFailed);
  }

 private:
  AttemptClaimed claimed(std::optional<int> number, const store::History& history) {
    command_.mark_log();
    return {number, epoch_seconds(), history.seconds_used(), is_resumable(history, rules_),
            duration_of(history.latest_save_seconds().value_or(store::SaveSeconds{}).total)};
  }

  void read_signals() {
    while (const auto signal = signals_.next()) {
      if (*signal != SIGCHLD) {
        is_ending_ = is_ending_ || !Signals::is_warning(*signal);
        runner_.dispatch(Signalled{*signal});
      }
      // The background thread waits for its own children.
      while (const auto child = reap(Children::kOfThisThread)) {
        if (child->pid != job_step_) continue;
        job_step_.reset();
        runner_.dispatch(JobStepExited{child->exit});
      }
    }
  }

  // Backup supervisors also connect, but only to check that this supervisor is reachable.
  void admit(Fd socket) {
    const uint64_t id = next_link_++;
    const auto on_message = [this, id](const protocol::Message& message) {
      if (std::exchange(coordinator_, id) != id) links_.at(id)->set_timeout(2 * timing_.heartbeat);
      runner_.dispatch(FromCoordinator{message});
    };
    const auto on_closed = [this, id](const std::string& reason) {
      const bool timed_out = links_.extract(id).mapped()->has_timed_out();
      if (coordinator_ == id) runner_.dispatch(CoordinatorClosed{reason, timed_out});
    };
    links_[id] =
        std::make_unique<protocol::Link>(loop_, std::move(socket), protocol::Role::kListener, credentials_,
                                         protocol::Link::Handlers{nullptr, on_message, on_closed});
  }

  void perform(const StartJobStep& start) {
    links_.clear();
    credentials_ = command_.address().credentials(start.attempt);
    try {
      job_step_ = spawn(command_.for_attempt(start.attempt, start.nodes, start.overlaps));
    } catch (const Error& error) {
      const Fault fault{
          .cause = cause::kSetup, .host = host_name(), .detail = error.what(), .hint = error.hint()};
      runner_.dispatch(JobStepExited{{kExitFailed}, diagnose::explain(fault, "")});
    }
  }

  void perform(const SignalJobStep& effect) const {
    if (job_step_) kill(*job_step_, effect.signal);
  }

  void perform(const ToCoordinator& effect) {
    if (const auto link = links_.find(coordinator_.value_or(0)); link != links_.end())
      link->second->send(effect.message);
  }

  void perform(const Note& note) {
    background_.post([note] { print_note(note); });
  }

  void perform(const Record& record) {
    background_.post([this, record] { access_.record(record.event); });
  }

  void perform(const RememberNodes& nodes) {
    background_.post([this, nodes] { access_.remember(nodes.evidence); });
  }

  void perform(const Query& query) {
    abandon_ = std::make_shared<Pipe>(make_pipe());
    answer_with([this, query, abandon = abandon_] {
      access_.set_cancel_fd(abandon->read.get());
      Answer answer = answer_query(access_, query, rules_);
      access_.set_cancel_fd(-1);
      if (!answer.history.attempts.empty()) answer.srun_output = command_.output();
      return answer;
    });
  }

  void perform(const AbandonQuery& /*effect*/) const { write_all(abandon_->write.get(), "x"); }

  // The other thread may be blocked on the file system. If this fails, there is nowhere left to say so.
  void perform(const SetComment& comment) {
    slurm_thread_.post([env = command_.env(), job = access_.job(), comment] {
      slurm::Controller(env).update(job, "Comment=" + comment.text);
    });
  }

  void perform(const AskGraceTime& /*effect*/) {
    const auto time = std::make_shared<std::optional<Duration>>();
    slurm_thread_.post(
        [time, env = command_.env()] {
          *time = slurm::Controller(env, -1, kBriefTimeout)
                      .grace_time(lookup(env, "SLURM_JOB_PARTITION").value_or(""),
                                  lookup(env, "SLURM_JOB_QOS").value_or(""));
        },
        [this, time](const auto& /*error*/) {
          if (*time) runner_.dispatch(GraceTimeFound{**time});
        });
  }

  void perform(const ClaimAttempt& claim) {
    is_ending_ = false;
    answer_with([this, claim] {
      const bool is_ours = with_retries(kFileRetries, is_ending_,
                                        [&] { return access_.claim_attempt(claim.history, claim.progress); });
      return claimed(is_ours ? std::optional(claim.history.next_attempt()) : std::nullopt, claim.history);
    });
  }

  void perform(const SignalWorkers& effect) {
    const slurm::Job job_step{fmt::format("{}.{}", access_.job().id, effect.job_step)};
    background_.post(
        [this, job_step] {
          slurm::Controller(command_.env(), -1, kBriefTimeout).signal_steps(job_step, SIGTERM);
        },
        [this](const std::optional<Error>& error) {
          if (!error) return;
          perform(Note{std::string("cannot tell the workers to end: ") + error->what(), /*is_warning=*/true});
          perform(SignalJobStep{SIGTERM});
        });
  }

  void perform(const KillLeftovers& /*effect*/) {
    background_.post([this] {
      const std::scoped_lock lock(submitting_);
      kill_descendants_except(helpers_);
    });
  }

  void perform(const SubmitEvaluations& /*effect*/) {
    if (evaluation_thread_.waiting() > 0) return;
    evaluation_thread_.post([this] {
      const std::scoped_lock lock(submitting_);
      submit_evaluations(run_, /*has_completed=*/false);
    });
  }

  void perform(const FinishEvaluations& /*effect*/) {
    background_.post([this] {
      const std::scoped_lock lock(submitting_);
      submit_evaluations(run_, /*has_completed=*/true);
      write_results_to_parent(run_);
    });
  }

  void perform(const TidyNodes& tidy) {
    try_or_warn("cannot remove the nodes' scratch folders",
                [this, tidy] { command_.tidy(tidy.attempt, tidy.nodes); });
  }

  void perform(const Requeue& requeue) {
    background_.post([this, requeue] { requeue_run(access_, requeue.job, requeue.decision); },
                     [this](const std::optional<Error>& error) {
                       runner_.dispatch(LeaveFinished{error ? error->what() : ""});
                     });
  }

  void perform(const EndRun& end) {
    background_.post([this, end] { access_.end_run(end.verdict); });
    if (end.cancels_job)
      try_or_warn("cannot take the job out of the queue", [this] { access_.cancel(access_.job()); });
    answer_with([] { return LeaveFinished{}; });
  }

  // An error that the work throws ends the supervisor.
  void answer_with(std::function<Machine::Event()> work) {
    background_.call(std::move(work), [this](Machine::Event event) { runner_.dispatch(std::move(event)); });
  }

  void try_or_warn(const char* what, Background::Work work) {
    background_.post(std::move(work), [this, what](const std::optional<Error>& error) {
      if (error) perform(Note{fmt::format("{}: {}", what, error->what()), /*is_warning=*/true});
    });
  }

  const Context& run_;
  RealJobAccess& access_;  // only for the background thread
  JobStepCommand& command_;
  const Signals& signals_;
  Rules rules_;
  plan::Timing timing_;
  std::vector<ProcessInfo> helpers_;     // the backups' srun, and what setup.job has left running
  std::atomic<bool> is_ending_ = false;  // a signal has come, so a claim is not tried again

  Loop loop_;
  MachineRunner<Machine> runner_;
  std::optional<pid_t> job_step_;
  protocol::Credentials credentials_ = command_.address().credentials(-1);
  std::map<uint64_t, std::unique_ptr<protocol::Link>> links_;
  uint64_t next_link_ = 1;
  std::optional<uint64_t> coordinator_;
  Acceptor acceptor_;
  std::shared_ptr<Pipe> abandon_;  // of the latest query
  std::mutex submitting_;          // is held while a child process submits evaluations
  Background slurm_thread_;
  Background evaluation_thread_;
  Background background_;  // declared last, so that its work ends before the other members are destroyed
};

}  // namespace

int supervise(const Context& run, const Strings& command, const std::optional<Fault>& set_up_fault) {
  const Signals signals = Signals::for_parent();
  JobStepCommand job_step(run, command);
  if (run.allocation.batch) {
    if (const auto status = fork_supervisor(run, signals)) return *status;
  }
  const DescendantKiller killer;
  RealJobAccess access(run);
  if (const auto status = refuse_to_start(access, Rules::of(run.config, run.folder))) return *status;
  if (run.allocation.job_id) keep_own_program_in_memory();
  const store::History history = access.history();
  if (run.allocation.batch) wait_for_earlier_job(access, history);
  add_client_to_point(run);
  const int attempt = access.begin_attempt();
  store::reserve_space(run.folder);
  if (run.allocation.batch && !set_up_fault) start_backups(run, job_step.env());
  return Driver(run, access, job_step, settings_of(run, history.launch_number(), set_up_fault), signals)
      .run(attempt, history);
}

}  // namespace run::supervisor
