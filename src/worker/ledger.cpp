#include "worker/ledger.hpp"

#include <algorithm>
#include <memory>

#include "base/diagnosis.hpp"
#include "base/log.hpp"
#include "config/load.hpp"
#include "plan/rank.hpp"
#include "store/checkpoint_files.hpp"
#include "store/checkpoints.hpp"

namespace run::worker {

using namespace std::chrono_literals;

Ledger::Ledger(Loop& loop, const config::Config& config, AttemptRef attempt, Handlers handlers)
    : attempt_(std::move(attempt)),
      glob_(plan::checkpoint_glob(config)),
      keep_(config::with_training_defaults(config).count("checkpoint.keep")),
      handlers_(std::move(handlers)),
      log_(attempt_.folder, attempt_.number),
      background_(loop) {}

void Ledger::record(std::function<void(store::LeadLog&)> write) {
  background_.post([this, write = std::move(write)] { write(log_); });
}

void Ledger::add_metrics(std::string line) {
  background_.post([this, line = std::move(line)] { write_metrics(line); });
}

void Ledger::note_lost(const std::string& host) {
  if (lost_.insert(host).second) record([host](store::LeadLog& log) { log.lost(host); });
}

void Ledger::write_metrics(const std::string& line) {
  try {
    // Not for every line, which would poll a shared file system.
    if (Clock::now() - checked_at_ > 5s) {
      checked_at_ = Clock::now();
      superseded_ = store::is_superseded(attempt_.folder, attempt_.number);
    }
    Json values = Json::parse(line, nullptr, false);
    if (superseded_ || !values.is_object()) return;
    values["attempt"] = attempt_.number;
    if (!metrics_) metrics_.emplace(attempt_.folder.metrics());
    metrics_->append(values);
  } catch (const Error& error) {
    if (!std::exchange(warned_, true)) warn("{}", error.what());
  }
}

void Ledger::note_progress(const protocol::Pulse& all, Duration age, bool last) {
  if (all.client && !std::exchange(client_, true)) record([](store::LeadLog& log) { log.client(); });
  const bool due = last || !noted_step_ || age - noted_at_ >= std::max<Duration>(1s, age / 100);
  if (!all.step || all.step == noted_step_ || !due) return;
  std::tie(noted_step_, noted_at_) = std::tie(all.step, age);
  record([first = all.first_step.value_or(0), step = *all.step](store::LeadLog& log) {
    log.progress(first, step);
  });
}

void Ledger::work(Background::Work work, const std::string& what, Loop::Callback then) {
  ++working_;
  background_.post(std::move(work), [this, what, then = std::move(then)](const std::optional<Error>& error) {
    --working_;
    if (!error) return then();
    handlers_.failed(diagnose({.cause = cause::kCheckpoint,
                               .host = host_name(),
                               .detail = fmt::format("cannot {}: {}", what, error->what()),
                               .hint = error->hint()},
                              ""));
  });
}

void Ledger::pick_file(std::function<void(const std::string&)> then) {
  if (!glob_) return then("");
  const auto path = std::make_shared<std::string>();
  const auto pick = [this, path, glob = *glob_] {
    const auto files = store::find_checkpoint_files(attempt_.folder, glob);
    const store::History history = store::read_history(attempt_.folder);
    const auto file = store::pick_checkpoint_file(files, history.campaign());
    if (!file && std::ranges::any_of(history.attempts, &store::Attempt::began))
      warn("nothing matches recovery.checkpoint_glob ({}), so the program starts from the beginning", glob);
    if (!file) return;
    *path = attempt_.folder.dir / file->path;
    const bool fell_back = *file != files.front();
    log_.resumed_file(*file, fell_back);
    note("resuming from {}{}", file->path,
         fell_back ? ", since the program failed on " + files.front().path : "");
  };
  work(pick, "look for checkpoints", [path, then = std::move(then)] { then(*path); });
}

std::optional<protocol::Latest> Ledger::find_latest() {
  if (std::exchange(asked_, true)) return latest_;
  const auto found = std::make_shared<protocol::Latest>();
  const auto find = [this, found] {
    found->step = store::newest_checkpoint(attempt_.folder);
    log_.resumed(found->step);
  };
  work(find, "read the checkpoints", [this, found] { handlers_.announce(latest_.emplace(*found)); });
  return std::nullopt;
}

void Ledger::add(const protocol::Saved& saved) {
  Save& save = saves_[saved.step];
  save.world = saved.world;
  save.ranks.insert(saved.rank);
  if (std::ssize(save.ranks) < saved.world) return check_for_deadlock();
  saves_.erase(saved.step);
  const auto commit = [this, step = saved.step] {
    store::commit_checkpoint(attempt_.folder, attempt_.number, step, keep_);
    log_.checkpoint(step);
  };
  work(commit, fmt::format("commit the checkpoint of step {}", saved.step), [this, step = saved.step] {
    if (latest_) latest_->step = std::max(latest_->step.value_or(step), step);
    handlers_.announce(protocol::Committed{step});
  });
}

void Ledger::measure_save(int64_t step) {
  if (std::exchange(measuring_, true)) return;
  const auto grown = std::make_shared<bool>();
  const auto measure = [this, step, grown] {
    const auto before =
        std::exchange(measured_, {step, store::staged_amount(attempt_.folder, attempt_.number, step)});
    *grown = before.first == step && before.second != measured_.second;
  };
  background_.post(measure, [this, grown](const auto& /*error*/) {
    measuring_ = false;
    if (*grown) handlers_.save_has_grown();
  });
}

std::optional<Straggler> Ledger::straggler() const {
  if (saves_.empty()) return std::nullopt;
  const auto& [step, save] = *saves_.begin();
  int rank = 0;
  while (save.ranks.contains(rank)) ++rank;
  return Straggler{rank, step};
}

void Ledger::check_for_deadlock() const {
  const auto& [step, save] = *saves_.begin();
  const auto& [other_step, other] = *saves_.rbegin();
  int64_t parts = 0;
  for (const auto& entry : saves_) parts += std::ssize(entry.second.ranks);
  if (parts < save.world) return;  // as after nearly every part, which must not cost a look at all ranks
  std::set<int> waiting;
  for (const auto& entry : saves_) waiting.insert(entry.second.ranks.begin(), entry.second.ranks.end());
  if (std::ssize(waiting) < save.world || save.ranks.contains(*other.ranks.begin())) return;
  handlers_.failed({.cause = cause::kCheckpoint,
                    .detail = fmt::format("rank {} saves step {}, but rank {} step {}", *save.ranks.begin(),
                                          step, *other.ranks.begin(), other_step),
                    .hint = "give checkpoint the same step on every rank"});
}

void Ledger::close(Loop::Callback then) {
  const auto tidy = [this] {
    store::discard_staged(attempt_.folder, attempt_.number);
    log_.sync();
  };
  background_.post(tidy, [then = std::move(then)](const auto& /*error*/) { then(); });
}

}  // namespace run::worker
