#include "coordinator/checkpointing.hpp"

#include <memory>

#include "base/log.hpp"
#include "checkpoint/own_files.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "diagnose/log_patterns.hpp"
#include "plan/rank.hpp"

namespace run::coordinator {
namespace {

// A shared file system may fail for a moment, so the search for a checkpoint is tried again after 1, 2, 4 and
// 8 seconds.
constexpr int kReadRetries = 4;

checkpoint::Retention retention_of(const config::Config& given) {
  const config::Config config = config::with_training_defaults(given);
  checkpoint::Retention retention{static_cast<size_t>(config.count("checkpoint.keep"))};
  const std::string metric = config.text("train.monitor");
  if (config.flag("checkpoint.keep_best"))
    retention.best = {metric, config::higher_is_better(metric, config.text("train.monitor_goal"))};
  return retention;
}

protocol::Latest latest_of(const std::optional<checkpoint::Checkpoint>& checkpoint) {
  return checkpoint ? protocol::Latest{checkpoint->step, checkpoint->dir} : protocol::Latest{};
}

}  // namespace

Checkpointing::Checkpointing(Loop& loop, Background& background, const config::Config& config,
                             const store::AttemptRef& attempt, store::CoordinatorLog& log, Handlers handlers)
    : loop_(loop),
      background_(background),
      attempt_(attempt),
      monitored_(retention_of(config).best.value_or(checkpoint::Monitor{}).metric),
      handlers_(std::move(handlers)),
      log_(log),
      committer_(attempt, retention_of(config), log) {
  if (const auto glob = plan::checkpoint_glob(config, attempt.run_id))
    pattern_.emplace(attempt.folder, *glob);
}

void Checkpointing::work(const Background::Work& work, const std::string& what, Loop::Callback then,
                         int retries) {
  ++working_;
  background_.post(work, [=, this, then = std::move(then)](const std::optional<Error>& error) {
    if (error && retries > 0) {
      const Duration pause = std::chrono::seconds(1 << (kReadRetries - retries));
      warn("cannot {}: {}; trying again in {}", what, error->what(), format_duration(pause));
      retry_timer_ = loop_.after(pause, [=, this] {
        --working_;
        this->work(work, what, then, retries - 1);
      });
      return;
    }
    --working_;
    if (!error) return then();
    handlers_.failed(diagnose::explain({.cause = cause::kCheckpoint,
                                        .host = host_name(),
                                        .detail = fmt::format("cannot {}: {}", what, error->what()),
                                        .hint = error->hint()},
                                       ""));
  });
}

void Checkpointing::pick_file(std::function<void(const std::string&)> then) {
  if (!pattern_) return then("");
  const auto path = std::make_shared<std::string>();
  const auto pick = [this, path, pattern = *pattern_, tries = std::make_shared<int>()] {
    const store::History history = store::read_history(attempt_.folder);
    if ((*tries)++ < kReadRetries && history.has_had_checkpoint_file() && pattern.matches().empty())
      throw Error("recovery.checkpoint_glob matched files earlier in this run, but matches nothing now");
    if (const auto file = checkpoint::find_resume_file(attempt_, pattern, history, log_))
      *path = attempt_.folder.dir / file->path;
  };
  const auto picked = [this, path, then = std::move(then)] {
    if (!path->empty()) rewrites_.emplace(loop_, *path);
    then(*path);
  };
  work(pick, "look for checkpoints", picked, kReadRetries);
}

std::optional<protocol::Latest> Checkpointing::find_latest() {
  if (std::exchange(asked_, true)) return latest_;
  const auto found = std::make_shared<protocol::Latest>();
  work([this, found] { *found = latest_of(committer_.resume_point()); }, "read the checkpoints",
       [this, found] { handlers_.announce(latest_.emplace(*found)); }, kReadRetries);
  return std::nullopt;
}

void Checkpointing::add(const protocol::Saved& part) {
  const auto save = pending_.add(part);
  if (!save) {
    if (const auto deadlock = pending_.find_deadlock()) handlers_.failed(*deadlock);
    return;
  }
  const auto newest = std::make_shared<protocol::Latest>();
  const auto commit = [this, save = *save, newest] { *newest = latest_of(committer_.commit(save)); };
  work(commit, fmt::format("commit the checkpoint of step {}", part.step), [this, id = save->id, newest] {
    if (latest_ && newest->step) latest_ = *newest;
    handlers_.announce(protocol::Committed{id.step, id.repeat});
  });
}

void Checkpointing::measure_saves() {
  if (std::exchange(measuring_, true)) return;
  const auto grown = std::make_shared<bool>();
  const auto measure = [this, grown] {
    const auto before = std::exchange(measured_, checkpoint::staged_amount(attempt_));
    *grown = before && before != measured_;
  };
  background_.post(measure, [this, grown](const auto& /*error*/) {
    measuring_ = false;
    if (*grown) handlers_.save_has_grown();
  });
}

void Checkpointing::note_metrics(const Json& values, std::optional<bool> loss_is_finite) {
  const int64_t step = values.at("step");
  try {
    if (loss_is_finite) committer_.note_loss(step, *loss_is_finite);
    if (const auto value = values.find(monitored_); value != values.end() && value->is_number())
      committer_.note_monitored(step, *value);
  } catch (const Error& error) {
    warn("cannot label a checkpoint: {}", error.what());
  }
}

// A program that is killed from outside after a save has trained for that save. One that saves only once the
// attempt is failing, or that fails by itself, may not have.
void Checkpointing::note_fault(const Fault& fault) {
  doubts_rewrite_ = rewrites_ && (diagnose::is_program_error(fault) || !rewrites_->saw_any_save());
}

void Checkpointing::close(bool exited_cleanly) {
  retry_timer_.reset();
  if (doubts_rewrite_ && rewrites_ && rewrites_->saw_only_an_early_save())
    background_.post([this] { log_.rewrote_once(); });
  background_.post([this, exited_cleanly] { committer_.close(exited_cleanly); });
}

}  // namespace run::coordinator
