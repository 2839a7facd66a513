#pragma once

#include <optional>
#include <vector>

#include "coordinator/checkpointing.hpp"
#include "coordinator/event_writer.hpp"
#include "coordinator/metrics_follower.hpp"
#include "coordinator/step_barrier.hpp"
#include "coordinator/supervisor_link.hpp"
#include "coordinator/watchdog.hpp"
#include "coordinator/worker_connections.hpp"
#include "diagnose/hang.hpp"
#include "metrics/writer.hpp"

namespace run::coordinator {

// Coordinates one attempt: starts the workers together, has them checkpoint and stop together, ends all if
// one fails or hangs, and records why.
class Coordinator {
 public:
  Coordinator(Loop& loop, const config::Config& config, const layout::Layout& step,
              protocol::Credentials credentials, const store::AttemptRef& attempt,
              const std::optional<protocol::SupervisorAddress>& supervisor);

  WorkerConnections& crew() { return crew_; }
  bool lost_supervisor() const { return lost_supervisor_; }

 private:
  using Member = WorkerConnections::Member;

  void on(Member& member, const protocol::Arrive& arrival);
  void on(Member& member, const protocol::Ready& ready);
  void on(Member& member, const protocol::Heartbeat& heartbeat);
  void on(Member& member, const protocol::Metrics& metrics);
  void on(Member& member, const protocol::LastStep& last);
  void on(Member& member, const protocol::Passed& passed);
  void on(Member& member, const protocol::AskLatest& question);
  void on(Member& member, const protocol::Saved& saved);
  void on(Member& member, const protocol::Report& report);
  void on(Member& member, const protocol::Stop& stop);
  void on(Member& member, const protocol::Abort& abort);
  void on(Member& member, const Fault& fault);
  void on(Member& member, const protocol::Done& done);
  template <typename Other>
  void on(Member& /*member*/, const Other& /*not_for_a_lead*/) {}

  void on_supervisor(const protocol::Message& message);
  void on_lost(Member& member, const std::string& reason);
  void on_arrival_timeout();
  void announce(const protocol::Message& message);
  void tell_supervisor(const protocol::Message& message);

  void watch_folder();
  void on_followed(const metrics::Update& update);
  void record_metrics(const Json& line, std::optional<bool> loss_is_finite);
  void on_nan(int64_t step);
  protocol::Heartbeat with_followed_steps(protocol::Heartbeat heartbeat) const;
  void tick();
  protocol::Heartbeat sum_of_pulses();
  void watch_for_hang(const protocol::Heartbeat& all);
  void settle(const Fault& echo);
  void inspect(std::function<Fault()> judge);
  void conclude_hang();

  void stop(const std::string& reason);

  void blame_own_node(const std::string& detail);
  void lose(const std::string& host, const std::string& detail);
  void fail(Fault fault);
  void abort(bool now);
  void finish_if_done();
  void finish();
  void announce_finish();

  Loop& loop_;
  plan::Timing timing_;
  std::string host_;
  size_t hosts_;
  std::optional<bool> resumable_;
  bool fails_on_nan_;
  store::FolderWatch folder_watch_;  // for folder_thread_

  WorkerConnections crew_;
  EventWriter events_;
  metrics::Writer metrics_;  // for the background thread
  Checkpointing checkpoints_;
  StepBarrier agreement_;
  Watchdog watchdog_;
  std::optional<SupervisorLink> uplink_;
  Loop::Handle deadline_;  // of whatever all workers are awaited for
  Loop::Handle ticker_;
  Loop::Handle folder_timer_;

  protocol::Prepare prepare_;
  MetricsFollower follower_;
  std::optional<protocol::Arrive> first_;  // whose settings the others must have too
  int ready_ = 0;
  int done_ = 0;
  bool started_ = false;
  Duration age_{};            // since then
  protocol::Heartbeat seen_;  // what holds even of workers that are lost

  std::optional<Duration> stopping_since_;

  std::optional<Fault> stray_signal_;  // until it proves to have gone to every worker
  int signalled_ = 0;
  bool cut_short_ = false;

  std::function<Fault()> judge_;  // of the reports, while the workers look into a hang
  std::vector<protocol::RankReport> reports_;
  int reports_owed_ = 0;

  std::optional<std::pair<Fault, Duration>> echo_;  // held back since then, for its cause to turn up
  bool blamed_self_ = false;
  bool failed_ = false;
  bool aborted_ = false;
  bool killing_ = false;  // aborted, and with no grace
  bool finishing_ = false;
  bool lost_supervisor_ = false;
  bool has_metrics_ = false;
  bool warned_of_nan_ = false;

  // These come last, so that their work is done before what it uses is gone.
  Background folder_thread_;  // apart, so that a long commit does not delay it
  Background background_;
};

}  // namespace run::coordinator
