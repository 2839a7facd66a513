#include "coordinator/driver.hpp"

#include "config/training.hpp"
#include "plan/rank.hpp"

namespace run::coordinator {
namespace {

Settings settings_of(const config::Config& config, const layout::Layout& job_step,
                     const store::RunFolder& folder, bool is_supervised) {
  return {job_step,
          layout::host_of(job_step),
          plan::Timing::of(config),
          config::checkpoint_interval(config).time,
          config.resumable(),
          config.text("recovery.on_nan") == "fail",
          is_supervised,
          is_supervised && job_step.launcher == layout::Launcher::kSlurm && config.resumable() != false &&
              config.count("recovery.max_restarts") > 0,
          folder.dir,
          plan::ranks_per_task(config, job_step)};
}

}  // namespace

Driver::Driver(Loop& loop, const config::Config& config, const layout::Layout& job_step,
               protocol::Credentials credentials, store::AttemptRef first_attempt,
               const std::optional<protocol::SupervisorAddress>& supervisor)
    : loop_(loop),
      file_settings_(FileSettings::of(config, job_step, first_attempt)),
      attempt_(std::move(first_attempt)),
      runner_(
          loop,
          Machine(settings_of(config, job_step, attempt_.folder, supervisor.has_value()), attempt_.number),
          [this](const Machine::Effect& effect) { perform(effect); }),
      connections_(loop, job_step.world_size, plan::Timing::of(config).tick(), std::move(credentials),
                   {[this](ConnectionId id, const protocol::Message& message) {
                      runner_.dispatch(FromWorker{id, message});
                    },
                    [this](ConnectionId id, const std::string& reason, bool keys_differ) {
                      runner_.dispatch(keys_differ ? Machine::Event(WrongKey{}) : WorkerClosed{id, reason});
                    }}) {
  attempt_.history = std::make_shared<store::HistoryCache>();
  if (!supervisor) return;
  supervisor_.emplace(
      loop, *supervisor, attempt_.number, plan::Timing::of(config).heartbeat,
      [this](const protocol::Message& message) { runner_.dispatch(FromSupervisor{message}); },
      [this](const std::string& reason, bool timed_out) {
        runner_.dispatch(SupervisorClosed{reason, timed_out});
      });
}

void Driver::perform(const Machine::Effect& effect) {
  std::visit(Overloaded{[&](const Send& send) { connections_.send(send.id, send.message); },
                        [&](const Broadcast& broadcast) { connections_.broadcast(broadcast.message); },
                        [&](const Disconnect& disconnect) { connections_.close(disconnect.id); },
                        [&](const StopListening&) { connections_.stop_listening(); },
                        [&](const ToSupervisor& send) {
                          if (supervisor_) supervisor_->send(send.message);
                        },
                        [&](const OpenAttempt& open) {
                          attempt_.number = open.number;
                          files_ = std::make_unique<AttemptFiles>(
                              loop_, file_settings_, attempt_,
                              [this](Machine::Event event) { runner_.dispatch(std::move(event)); });
                        },
                        [&](const auto& for_the_run_folder) { files_->perform(for_the_run_folder); }},
             effect);
}

}  // namespace run::coordinator
