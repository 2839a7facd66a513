#include "coordinator/coordinator.hpp"

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/signals.hpp"
#include "config/load.hpp"
#include "coordinator/run_paths.hpp"
#include "diagnose/log_patterns.hpp"
#include "plan/rank.hpp"

namespace run::coordinator {
namespace {

using namespace std::chrono_literals;

constexpr Duration kReportTimeout = 10s;  // for the workers to report on a hang
constexpr Duration kFolderCheck = 1s;     // between two looks at the run folder
constexpr Duration kEchoDelay = 2s;       // for a dying rank to be gone, after it has closed its sockets
constexpr Duration kSignalSpread = 1s;    // for one of Slurm's signals to reach every node

}  // namespace

Coordinator::Coordinator(Loop& loop, const config::Config& config, const layout::Layout& step,
                         protocol::Credentials credentials, const store::AttemptRef& attempt,
                         const std::optional<protocol::SupervisorAddress>& supervisor)
    : loop_(loop),
      timing_(config),
      host_(host_of(step)),
      hosts_(step.hosts.size()),
      resumable_(config.resumable()),
      fails_on_nan_(config.text("recovery.on_nan") == "fail"),
      folder_watch_(attempt.folder, attempt.run_id),
      crew_(loop, step, std::move(credentials), timing_,
            {[this](Member& member, const protocol::Message& message) {
               std::visit([&](const auto& one) { on(member, one); }, message);
             },
             [this](Member& member, const std::string& reason) { on_lost(member, reason); }}),
      events_(background_, attempt),
      metrics_(attempt, config::with_training_defaults(config).flag("train.tensorboard")),
      checkpoints_(loop, background_, config, attempt, events_.log(),
                   {[this](const protocol::Message& message) { announce(message); },
                    [this](const Fault& fault) { fail(fault); }, [this] { watchdog_.excuse(); }}),
      agreement_(loop, crew_, config,
                 [this] { return checkpoints_.is_working() || sum_of_pulses().saving_step; }),
      watchdog_(timing_.limits),
      deadline_(loop.after(timing_.arrival, [this] { on_arrival_timeout(); })),
      prepare_(read_for_nodes(attempt.folder, attempt.number)),
      follower_(loop, background_, config, prepare_, step.world_size * plan::ranks_per_task(config, step),
                [this](const metrics::Update& update) { on_followed(update); }),
      folder_thread_(loop),
      background_(loop) {
  watch_folder();
  if (step.step) events_.record([number = *step.step](store::CoordinatorLog& log) { log.leading(number); });
  if (!supervisor) return;
  uplink_.emplace(loop, *supervisor, attempt.number, timing_.heartbeat,
                  protocol::Link::Handlers{
                      .message = [this](const protocol::Message& message) { on_supervisor(message); },
                      .closed =
                          [this](const std::string& reason) {
                            lost_supervisor_ = !finishing_;
                            stop("the coordinator lost its supervisor: " + reason);
                            // It may be alive beyond a broken network, and about to start a successor.
                            if (lost_supervisor_ && contains(reason, errno_text(ETIMEDOUT)))
                              abort(/*now=*/true);
                          }});
  tell_supervisor(protocol::Arrive{.host = host_});
}

void Coordinator::announce(const protocol::Message& message) {
  crew_.broadcast(message);
  if (std::holds_alternative<protocol::Committed>(message)) agreement_.note_commit();
}

void Coordinator::tell_supervisor(const protocol::Message& message) {
  if (uplink_) uplink_->send(message);
}

// Starting

void Coordinator::on(Member& member, const protocol::Arrive& arrival) {
  if (aborted_) return crew_.send(member, protocol::Abort{});
  if (!first_) first_ = arrival;
  if (arrival.settings != first_->settings) {
    return fail(
        {.cause = cause::kSetup,
         .host = arrival.host,
         .detail = fmt::format("worker {} on {} has other settings than worker {} on {}", arrival.worker,
                               arrival.host, first_->worker, first_->host),
         .hint =
             "start all with the same config and arguments, from the same folder; only [launch] may differ"});
  }
  if (arrival.worker == 0)
    std::tie(prepare_.master_addr, prepare_.master_port) = std::tie(arrival.master_addr, arrival.master_port);
  if (!crew_.roster().is_complete()) return;
  deadline_.reset();
  const int workers = crew_.size();
  events_.record([workers, master = prepare_](store::CoordinatorLog& log) {
    log.arrived(workers, master.master_addr, master.master_port);
  });
  if (workers > 1)
    note("all {} workers have arrived; the master is {}:{}", workers, prepare_.master_addr,
         prepare_.master_port);
  follower_.start([this] {
    checkpoints_.pick_file([this](const std::string& file) {
      prepare_.checkpoint = file;
      if (!aborted_) crew_.broadcast(prepare_);
    });
  });
}

void Coordinator::on_arrival_timeout() {
  const Membership& roster = crew_.roster();
  fail({.cause = cause::kArrival,
        .host = roster.first_missing_host(),
        .detail = fmt::format("only {} of {} workers arrived in {}; missing: {}", roster.arrived(),
                              roster.expected(), format_duration(timing_.arrival), roster.missing()),
        .hint =
            crew_.saw_other_key()
                ? "a worker had another key: set RUN_KEY to the same secret on all nodes"
                : "check that those nodes are up and can reach " + host_name() + ", or raise launch.timeout",
        .blame = crew_.saw_other_key() ? Blame::kNone : Blame::kNode});
}

void Coordinator::on(Member& member, const protocol::Ready& /*ready*/) {
  if (std::exchange(member.ready, true) || ++ready_ < crew_.roster().expected() || aborted_) return;
  started_ = true;
  events_.record([](store::CoordinatorLog& log) { log.began(); });
  crew_.broadcast(protocol::Start{});
  tell_supervisor(protocol::Start{});
  ticker_ = loop_.after(timing_.tick, [this] { tick(); });
}

// Running

void Coordinator::on(Member& member, const protocol::Heartbeat& heartbeat) {
  member.heartbeat = heartbeat;
  const bool news = (heartbeat.client && !seen_.client) || (heartbeat.step && !seen_.step);
  add_heartbeat(seen_, {heartbeat.client, heartbeat.first_step, heartbeat.step});
  if (seen_.step) agreement_.note_step(*seen_.step);
  if (!news) return;
  events_.note_progress(seen_, age_);
  tell_supervisor(seen_);
}

void Coordinator::on(Member& /*member*/, const protocol::Metrics& metrics) {
  const Json line = Json::parse(metrics.line, nullptr, false);
  if (line.is_object() && line.value("step", Json()).is_number_integer())
    record_metrics(line, metrics.loss_is_finite);
}

void Coordinator::on(Member& /*member*/, const protocol::LastStep& last) {
  events_.note_last_step(last.step);
}

void Coordinator::on_followed(const metrics::Update& update) {
  if (update.progress.last_step) events_.note_last_step(*update.progress.last_step);
  for (const metrics::Row& row : update.rows)
    record_metrics(metrics::line_of(row), metrics::loss_is_finite(row));
  if (update.advanced) events_.note_progress(with_followed_steps(seen_), age_);
}

// These steps show progress and hangs. They have no part in a stop, since the program does not listen to us.
protocol::Heartbeat Coordinator::with_followed_steps(protocol::Heartbeat heartbeat) const {
  if (heartbeat.step) return heartbeat;
  heartbeat.first_step = follower_.progress().first_step;
  heartbeat.step = follower_.progress().step;
  if (const auto quiet = follower_.quiet(); quiet && !stopping_since_) heartbeat.quiet_ms = quiet->count();
  return heartbeat;
}

void Coordinator::record_metrics(const Json& line, std::optional<bool> loss_is_finite) {
  const int64_t step = line.at("step");
  background_.post([=, this, is_first = !std::exchange(has_metrics_, true)] {
    if (is_first) metrics_.start_at(step);
    metrics_.add(line);
    checkpoints_.note_metrics(line, loss_is_finite);
  });
  if (loss_is_finite == false && !std::exchange(warned_of_nan_, true)) on_nan(step);
}

void Coordinator::on_nan(int64_t step) {
  const Fault fault = diagnose::divergence_at(step);
  if (fails_on_nan_) return fail(fault);
  warn("{}; {}", fault.detail, fault.hint);
}

// The ranks write to the folder by its path, so they must end at once if it has come to hold another run.
void Coordinator::watch_folder() {
  const auto in_place = std::make_shared<bool>(true);
  folder_thread_.post([this, in_place] { *in_place = folder_watch_.holds_run(); },
                      [this, in_place](const auto& /*error*/) {
                        if (finishing_) return;
                        if (!*in_place) return fail(store::folder_moved({prepare_.run_dir}));
                        folder_timer_ = loop_.after(kFolderCheck, [this] { watch_folder(); });
                      });
}

void Coordinator::on(Member& member, const protocol::AskLatest& /*question*/) {
  if (const auto latest = checkpoints_.find_latest()) crew_.send(member, *latest);
}

void Coordinator::on(Member& /*member*/, const protocol::Saved& saved) { checkpoints_.add(saved); }

protocol::Heartbeat Coordinator::sum_of_pulses() {
  protocol::Heartbeat all = seen_;
  crew_.for_each([&](const Member& member) { add_heartbeat(all, member.heartbeat); });
  return all;
}

void Coordinator::tick() {
  ticker_ = loop_.after(timing_.tick, [this] { tick(); });
  age_ += timing_.tick;
  tell_supervisor(seen_);
  crew_.tick();
  if (aborted_ || judge_ || finishing_) return;
  events_.note_progress(with_followed_steps(seen_), age_);
  if (echo_) {
    if (age_ - echo_->second > std::max(kEchoDelay, timing_.tick) && crew_.silent_hosts().empty())
      settle(echo_->first);
    return;
  }
  const protocol::Heartbeat all = sum_of_pulses();
  if (const auto straggler = checkpoints_.straggler(); straggler && all.finished) {
    return fail({.cause = cause::kCheckpoint,
                 .rank = all.finished,
                 .detail = fmt::format("rank {} exited while others wait for it in the checkpoint of step {}",
                                       *all.finished, straggler->step),
                 .hint = diagnose::kEnterHint});
  }
  if (stopping_since_ && age_ - *stopping_since_ > timing_.stop && !all.saving &&
      !checkpoints_.is_working()) {
    note("the program has not stopped in {}, and is killed; recovery.stop_timeout gives it longer",
         format_duration(timing_.stop));
    events_.record([](store::CoordinatorLog& log) { log.overdue(); });
    return abort(/*now=*/true);
  }
  watch_for_hang(with_followed_steps(all));
}

void Coordinator::watch_for_hang(const protocol::Heartbeat& all) {
  // A lost node stalls the others too, and is the better explanation.
  if (!crew_.silent_hosts().empty()) return;
  if (checkpoints_.is_working()) watchdog_.excuse();
  if (all.saving_step &&
      Duration(all.quiet_ms.value_or(0)) > timing_.limits.hang.value_or(Duration::max()) / 3)
    checkpoints_.measure_saves();
  if (const auto overdue = watchdog_.tick(timing_.tick, all))
    inspect([this, what = *overdue] {
      return diagnose::describe_hang(what, reports_, checkpoints_.straggler());
    });
}

// No cause has turned up. The rank that a collective waited for in vain is still there to be looked at.
void Coordinator::settle(const Fault& echo) {
  if (diagnose::secondary_in(echo) != diagnose::Secondary::kTimeOut) return fail(echo);
  inspect([this, echo] { return diagnose::explain_time_out(echo, reports_, checkpoints_.straggler()); });
}

void Coordinator::inspect(std::function<Fault()> judge) {
  judge_ = std::move(judge);
  reports_owed_ = crew_.size();
  crew_.broadcast(protocol::DumpStacks{});
  deadline_ = loop_.after(kReportTimeout, [this] { conclude_hang(); });
}

void Coordinator::on(Member& /*member*/, const protocol::Report& report) {
  reports_.insert(reports_.end(), report.ranks.begin(), report.ranks.end());
  if (--reports_owed_ == 0) conclude_hang();
}

void Coordinator::conclude_hang() {
  if (judge_) fail(std::exchange(judge_, nullptr)());
}

// Checkpointing and stopping together

void Coordinator::on_supervisor(const protocol::Message& message) {
  if (!std::holds_alternative<protocol::Stop>(message) && !std::holds_alternative<protocol::Abort>(message))
    return;
  stray_signal_.reset();
  stop("the supervisor ended the attempt");
  if (std::holds_alternative<protocol::Abort>(message)) abort(/*now=*/true);
}

void Coordinator::on(Member& member, const protocol::Stop& stop) {
  const Membership& roster = crew_.roster();
  const std::string reason =
      fmt::format("the worker on {} got {}", member.arrival.host, signal_name(stop.signal));
  if (!std::exchange(member.signalled, true)) ++signalled_;
  if (signalled_ == roster.expected()) stray_signal_.reset();
  if (!stopping_since_ && !aborted_) {
    // srun ends the step when a task exits, so being told to end this early mostly means that one has.
    if (!roster.is_complete()) {
      return fail(
          {.cause = cause::kArrival,
           .host = roster.first_missing_host(),
           .detail = fmt::format("{} before all workers had arrived; missing: {}", reason, roster.missing()),
           .hint = "a missing worker may have said why in the job's log",
           .blame = Blame::kMaybe});
    }
    tell_supervisor(stop);
    if (uplink_ && signalled_ < roster.expected() && !Signals::is_warning(stop.signal)) {
      stray_signal_ = {.cause = cause::kSignal,
                       .host = member.arrival.host,
                       .detail = reason + ", and the others did not",
                       .hint = "the node may be shutting down",
                       .blame = Blame::kMaybe};
    }
    this->stop(reason);
  }
  finish_if_done();
}

void Coordinator::on(Member& member, const protocol::Abort& /*abort*/) {
  stop(fmt::format("the worker on {} was told to end at once", member.arrival.host));
  abort(/*now=*/true);
}

void Coordinator::stop(const std::string& reason) {
  if (stopping_since_ || aborted_ || finishing_) return;
  stopping_since_ = age_;
  events_.record(
      [fault = Fault{.cause = cause::kInterrupted, .host = host_, .detail = reason, .step = seen_.step}](
          store::CoordinatorLog& log) { log.fault(fault); });
  // Where Slurm signals the ranks too, they may have exited with 0 before they could be asked to.
  cut_short_ |= !seen_.step && signalled_ > 0;
  if (started_) return agreement_.ask_to_stop();
  cut_short_ = true;
  abort(/*now=*/false);
}

void Coordinator::on(Member& member, const protocol::Passed& passed) {
  if (passed.saving && stopping_since_)
    stopping_since_ = age_;  // the program's time to stop has yet to begin
  agreement_.add(member, passed);
}

// Ending

void Coordinator::on(Member& /*member*/, const Fault& fault) {
  if (fault.cause == cause::kNodeLost)
    return blame_own_node("the coordinator on " + host_ + " stalled, and its workers gave it up");
  if (!diagnose::is_secondary(fault)) return fail(fault);
  if (!echo_) echo_ = {fault, age_};
  if (diagnose::secondary_in(fault) > diagnose::secondary_in(echo_->first)) echo_->first = fault;
}

void Coordinator::on_lost(Member& member, const std::string& reason) {
  if (member.done) --done_;
  agreement_.add(member, {});
  if (member.done || finishing_) return finish_if_done();
  if (judge_ && --reports_owed_ == 0) conclude_hang();
  // If all other nodes fall silent at once, it is this one that is cut off.
  const auto& silent = crew_.silent_hosts();
  if (hosts_ > 2 && silent.size() - silent.count(member.arrival.host) + 2 == hosts_)
    blame_own_node(host_ + " was cut off from all other nodes");
  if (!blamed_self_)
    lose(member.arrival.host,
         fmt::format("lost worker {} on {}: {}", member.arrival.worker, member.arrival.host, reason));
  finish_if_done();
}

void Coordinator::blame_own_node(const std::string& detail) {
  if (!std::exchange(blamed_self_, true)) lose(host_, detail);
}

void Coordinator::lose(const std::string& host, const std::string& detail) {
  events_.note_lost(host);
  fail(diagnose::loss_of_node(host, detail));
}

// The first fault is the cause. The rest are mostly ranks that died of it.
void Coordinator::fail(Fault fault) {
  if (aborted_ || judge_) return;
  failed_ = true;
  if (!fault.step) fault.step = seen_.step;
  checkpoints_.note_fault(fault);
  events_.record([fault](store::CoordinatorLog& log) { log.fault(fault); });
  note("{}", fault.detail);
  tell_supervisor(fault);
  // If it is this node that is cut off, a successor may start without our knowing.
  abort(/*now=*/has({cause::kHang, cause::kNodeLost, cause::kMoved}, fault.cause));
}

void Coordinator::abort(bool now) {
  judge_ = nullptr;
  agreement_.end();
  if (!aborted_ || (now && !killing_)) crew_.broadcast(protocol::Abort{now});
  killing_ |= now;
  if (!std::exchange(aborted_, true)) {
    deadline_ = loop_.after(plan::kAbortTimeout, [this] {
      // Their ranks cannot be killed, as when a GPU or a file system is stuck.
      crew_.for_each([this](const Member& member) {
        if (!member.done) events_.note_lost(member.arrival.host);
      });
      finish();
    });
  }
  finish_if_done();
}

void Coordinator::on(Member& member, const protocol::Done& done) {
  if (std::exchange(member.done, true)) return;
  ++done_;
  cut_short_ |= done.stopped;
  finish_if_done();
}

void Coordinator::finish_if_done() {
  if (done_ < crew_.size() || crew_.size() == 0 || judge_ || finishing_) return;
  if (echo_ && !aborted_) return fail(echo_->first);
  if (!stray_signal_ || failed_ || !cut_short_) return finish();
  deadline_ = loop_.after(kSignalSpread, [this] {
    if (stray_signal_) {
      failed_ = true;
      events_.record([fault = *stray_signal_](store::CoordinatorLog& log) { log.fault(fault); });
    }
    finish();
  });
}

void Coordinator::finish() {
  if (std::exchange(finishing_, true)) return;
  deadline_.reset();
  agreement_.end();
  follower_.close(/*finished=*/!aborted_ && !cut_short_, [this] { announce_finish(); });
}

void Coordinator::announce_finish() {
  events_.note_progress(with_followed_steps(seen_), age_, /*last=*/true);
  protocol::Finish finish{.status = cut_short_ ? kExitInterrupted : 0};
  if (failed_)
    finish = {kExitFailed, /*keep_local=*/uplink_ && !lost_supervisor_ && resumable_.value_or(seen_.client)};
  checkpoints_.close(/*exited_cleanly=*/!aborted_);
  events_.close([this, finish] {
    tell_supervisor(finish);
    crew_.broadcast(finish);
  });
}

}  // namespace run::coordinator
