#include "coordinator/attempt_files.hpp"

#include "base/back_off.hpp"
#include "base/machine_runner.hpp"
#include "checkpoint/own_files.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "config/training.hpp"
#include "diagnose/faults.hpp"
#include "diagnose/log_patterns.hpp"
#include "plan/rank.hpp"
#include "store/bad_nodes.hpp"
#include "store/evaluations.hpp"
#include "store/run_info.hpp"

namespace run::coordinator {
namespace {

constexpr int kReadRetries = 4;                // with back-off, 15 s in all
constexpr size_t kMaxQueuedMetrics = 100'000;  // lines, while the file system is stalled

protocol::Latest latest_of(const std::optional<checkpoint::Checkpoint>& checkpoint) {
  return checkpoint ? protocol::Latest{checkpoint->step, checkpoint->dir} : protocol::Latest{};
}

Strings python_roots(const fs::path& code) {
  // The "src layout", which an editable install would otherwise serve from the live code.
  const fs::path src = code / "src";
  const auto is_package = [&](const std::string& name) { return is_file(src / name / "__init__.py"); };
  if (std::ranges::any_of(list_dir(src), is_package) && !is_file(src / "__init__.py")) return {code, src};
  return {code};
}

// Reads what the coordinator tells every worker about the run folder.
protocol::Prepare read_for_nodes(const store::RunFolder& folder, int attempt) {
  const store::RunInfo info = store::read_info(folder);
  return {.run_dir = folder.dir,
          .attempt = attempt,
          .work_dir = info.work_dir(folder),
          .snapshot_of = info.snapshot_of.value_or(""),
          .python_path = info.snapshot_of ? join(python_roots(folder.code()), ":") : "",
          .program = info.program.value_or(""),
          .program_copy = folder.program(info.program_copy()),
          .run_id = info.run_id};
}

std::optional<int64_t> slurm_memory_limit(const Env& env) {
  const auto count = [&](const char* name) {
    return parse_count(lookup(env, name).value_or("")).value_or(0);
  };
  const int64_t megabytes =
      std::max(count("SLURM_MEM_PER_NODE"), count("SLURM_MEM_PER_CPU") * count("SLURM_CPUS_ON_NODE"));
  return megabytes > 0 ? std::optional(megabytes << 20) : std::nullopt;
}

}  // namespace

FileSettings FileSettings::of(const config::Config& config, const layout::Layout& job_step,
                              const store::AttemptRef& run) {
  const config::Config full = config::with_training_defaults(config);
  checkpoint::Retention retention{static_cast<size_t>(full.count("checkpoint.keep"))};
  const std::string metric = full.text("train.monitor");
  if (full.flag("checkpoint.keep_best"))
    retention.best = {metric, config::higher_is_better(metric, full.text("train.monitor_goal"))};
  return {retention,
          plan::checkpoint_glob(config, run.run_id),
          full.flag("train.tensorboard"),
          MetricSources::of(config, run, job_step.world_size * plan::ranks_per_task(config, job_step)),
          config::checkpoint_interval(full).is_auto,
          slurm_memory_limit(current_env()),
          config.find<int64_t>("evaluate.every"),
          config::last_step(config)};
}

AttemptFiles::AttemptFiles(Loop& loop, const FileSettings& settings, store::AttemptRef attempt, Answer answer)
    : loop_(loop),
      settings_(settings),
      attempt_(std::move(attempt)),
      answer_(std::move(answer)),
      log_(attempt_.folder, attempt_.number),
      metrics_(attempt_, settings.writes_tensorboard),
      usage_log_(attempt_.folder, attempt_.number, "usage"),
      follower_(loop, log_thread_, settings.sources, attempt_.folder,
                [this](const metrics::Update& update, std::optional<Duration> quiet) {
                  for (const metrics::Row& row : update.rows)
                    answer_(Logged{metrics::line_of(row), metrics::loss_is_finite(row)});
                  answer_(Followed{update.progress, quiet});
                }),
      hashing_(loop, [this](const protocol::HashFiles& request) { answer_(HashesNeeded{request}); }),
      committer_(attempt_, settings.retention, log_,
                 [this](const protocol::HashFiles& request) { return hashing_.hash(request); }),
      folder_thread_(loop),
      log_thread_(loop),
      checkpoint_thread_(loop, "checkpoints") {
  log_thread_.post([this] { log_.open(); },
                   [this](const std::optional<Error>& error) {
                     if (!error) return watch_folder();
                     answer_(Failed{diagnose::explain(
                         {.cause = cause::kSetup, .detail = error->what(), .hint = error->hint()}, "")});
                   });
}

// The ranks write to the folder by its path, so they must end at once if that path now holds another run.
void AttemptFiles::watch_folder() {
  folder_thread_.call(
      [this, end = end_of_watch_.get_future().share()] {
        store::FolderWatch watch(attempt_.folder, attempt_.run_id);
        while (watch.holds_run()) {
          if (end.wait_for(std::chrono::seconds(1)) == std::future_status::ready) return true;
        }
        return false;
      },
      [this](bool holds_run) {
        if (!holds_run && !is_closing_) answer_(Failed{store::folder_moved(attempt_.folder)});
      });
}

void AttemptFiles::publish(const store::LiveAddress& address) {
  log_thread_.post([this, address] {
    try {
      address_file_ = store::publish_address(attempt_.folder, attempt_.number, address);
    } catch (const Error& error) {
      warn("`run top`, `stacks`, `shell` and `debug` cannot reach this attempt: {}", error.what());
    }
  });
}

void AttemptFiles::perform(const RecordUsage& record) {
  store::Usage usage = record.usage;
  usage.memory_limit_bytes = settings_.memory_limit_bytes;
  log_thread_.post([this, usage] {
    // The first line creates the file, which must not land in another run that has taken this path.
    has_usage_log_ = has_usage_log_ || store::holds_run(attempt_.folder, attempt_.run_id);
    if (has_usage_log_) usage_log_.add(store::event::usage(usage));
  });
}

void AttemptFiles::perform(const ForgetNode& forget) {
  log_thread_.post([forget, env = current_env()] {
    for (const store::BadNode& node : store::remembered_nodes(env)) {
      if (node.cluster == lookup(env, "SLURM_CLUSTER_NAME") && node.host == forget.host &&
          node.cause == cause::kSlow)
        store::forget_node(node.cluster, node.host, env);
    }
  });
}

void AttemptFiles::perform(const Note& note) {
  log_thread_.post([note] { print_note(note); });
}

void AttemptFiles::perform(const Record& record) {
  log_thread_.post([this, event = record.event] { log_.add(event); });
}

void AttemptFiles::perform(const WriteMetrics& metrics) {
  const int64_t step = metrics.line.at("step");
  label_checkpoints(step, metrics);
  if (log_thread_.waiting() > kMaxQueuedMetrics) {
    if (!std::exchange(has_dropped_metrics_, true))
      perform(Note{"some metrics were dropped, since the file system did not keep up", /*is_warning=*/true});
    return;
  }
  log_thread_.post(
      [this, step, line = metrics.line, is_first = step > 0 && !std::exchange(has_metrics_, true)] {
        if (is_first) metrics_.start_at(step);
        metrics_.add(line);
      });
}

void AttemptFiles::perform(const CompareWithSiblings& request) {
  if (log_thread_.waiting() > kMaxQueuedMetrics) return;
  const auto last_step = request.last_step ? request.last_step : settings_.configured_last_step;
  const auto reason = std::make_shared<std::optional<Fault>>();
  log_thread_.post(
      [this, reason, last_step, line = request.line] {
        if (early_stopper_) *reason = early_stopper_->on_metrics(line, last_step, log_);
      },
      [this, reason](const std::optional<Error>& error) {
        if (*reason) answer_(Pruned{**reason});
        if (error && !std::exchange(has_failed_to_compare_, true))
          perform(Note{std::string("cannot yet compare this point with the others: ") + error->what(),
                       /*is_warning=*/true});
      });
}

void AttemptFiles::label_checkpoints(int64_t step, const WriteMetrics& metrics) {
  const Json monitored =
      settings_.retention.best ? metrics.line.value(settings_.retention.best->metric, Json()) : Json();
  const bool loss_has_changed =
      metrics.loss_is_finite &&
      std::exchange(loss_is_finite_, metrics.loss_is_finite) != metrics.loss_is_finite;
  if (!loss_has_changed && (!monitored.is_number() || checkpoint_thread_.waiting() > kMaxQueuedMetrics))
    return;
  checkpoint_thread_.post([this, step, monitored, is_finite = metrics.loss_is_finite] {
    try {
      if (is_finite) committer_.note_loss(step, *is_finite);
      if (monitored.is_number()) committer_.note_monitored(step, monitored);
    } catch (const Error& error) {
      warn("cannot label a checkpoint: {}", error.what());
    }
  });
}

void AttemptFiles::answer_with(const std::string& what, int retries, std::function<Machine::Event()> work) {
  const auto try_once = [what, work = std::move(work)] {
    try {
      return work();
    } catch (const std::exception& error) {
      const auto* ours = dynamic_cast<const Error*>(&error);
      throw Error(fmt::format("cannot {}: {}", what, error.what()), ours != nullptr ? ours->hint() : "");
    }
  };
  checkpoint_thread_.call(
      [this, retries, try_once]() -> Machine::Event {
        try {
          return with_retries(retries, is_closing_, try_once);
        } catch (const Error& error) {
          return Failed{diagnose::explain({.cause = cause::kCheckpoint,
                                           .host = host_name(),
                                           .detail = error.what(),
                                           .hint = error.hint()},
                                          "")};
        }
      },
      [this](const Machine::Event& event) {
        const auto* prepared = std::get_if<Prepared>(&event);
        if (prepared == nullptr || is_closing_) return answer_(event);
        rewrites_ = new_rewrites_.get();
        if (rewrites_ != nullptr) rewrites_->read_on(loop_);
        follower_.start(prepared->attempt.work_dir, [this, event] { answer_(event); });
      });
}

void AttemptFiles::perform(const PrepareAttempt& /*request*/) {
  answer_with("look for checkpoints", kReadRetries,
              [this, tries = std::make_shared<int>()] { return prepare((*tries)++); });
}

Prepared AttemptFiles::prepare(int tries) {
  Prepared prepared{read_for_nodes(attempt_.folder, attempt_.number)};
  const bool needs_history = settings_.checkpoint_glob || settings_.has_auto_interval ||
                             attempt_.number > 0 || attempt_.folder.is_point();
  if (!needs_history) return prepared;
  const store::History history = store::read_history(attempt_);
  prepared.has_failed_gpu_check = std::ranges::any_of(history.attempts, [&](const store::Attempt& one) {
    return one.number == attempt_.number - 1 && one.failed_gpu_check;
  });
  prepared.earlier_faults = history.failures_since_resume();
  early_stopper_ = search::EarlyStopper::of(attempt_.folder, history);
  prepared.stops_early = early_stopper_.has_value();
  if (settings_.has_auto_interval) prepared.auto_interval.emplace(history);
  if (const auto& glob = settings_.checkpoint_glob)
    prepared.attempt.checkpoint = find_resume_file(*glob, history, tries);
  return prepared;
}

fs::path AttemptFiles::find_resume_file(const std::string& glob, const store::History& history, int tries) {
  const checkpoint::Pattern pattern(attempt_.folder, glob);
  if (tries < kReadRetries && history.has_had_checkpoint_file() && pattern.matches().empty())
    throw Error("recovery.checkpoint_glob matched files earlier in this run, but matches nothing now");
  const auto file = checkpoint::find_resume_file(attempt_, pattern, history, log_);
  if (!file) return {};
  new_rewrites_ = std::make_unique<RewriteWatch>(attempt_.folder.dir / file->path);
  return attempt_.folder.dir / file->path;
}

void AttemptFiles::perform(const FindLatest& /*request*/) {
  loss_is_finite_.reset();  // the checkpoint may say that it had diverged
  answer_with("read the checkpoints", kReadRetries,
              [this] { return LatestFound{latest_of(committer_.resume_point())}; });
}

void AttemptFiles::perform(const Commit& commit) {
  answer_with(fmt::format("commit the checkpoint of step {}", commit.save.id.step), /*retries=*/0,
              [this, save = commit.save] {
                const auto committed = committer_.commit(save);
                if (committed) keep_for_evaluation(*committed);
                return CommitDone{save.id, latest_of(committed), committer_.last_save_time()};
              });
}

// This comes before the next commit, which may prune the checkpoint. The supervisor submits the evaluation.
void AttemptFiles::keep_for_evaluation(const checkpoint::Checkpoint& checkpoint) const try {
  if (!settings_.evaluate_every || !checkpoint.manifest) return;
  const int64_t evaluated = store::newest_evaluation(attempt_.folder).value_or(store::Evaluation{}).step;
  if (store::is_due_for_evaluation(checkpoint.step, evaluated, *settings_.evaluate_every))
    store::add_evaluation(attempt_.folder, checkpoint.step, checkpoint.dir, checkpoint.manifest->time,
                          CopyMode::kHardLinks);
} catch (const std::exception& error) {
  warn("cannot keep the checkpoint of step {} for its evaluation: {}", checkpoint.step, error.what());
}

void AttemptFiles::perform(const MeasureSaves& /*request*/) {
  if (std::exchange(is_measuring_, true)) return;
  const auto has_grown = std::make_shared<bool>();
  checkpoint_thread_.post(
      [this, has_grown] {
        const auto before = std::exchange(staged_bytes_, checkpoint::staged_amount(attempt_));
        *has_grown = before && before != staged_bytes_;
      },
      [this, has_grown](const auto& /*error*/) {
        is_measuring_ = false;
        if (*has_grown) answer_(SaveHasGrown{});
      });
}

// The work on a checkpoint with very many files may take long, but unlike a blocked call it uses the CPU.
void AttemptFiles::perform(const MeasureDiskWork& /*request*/) {
  const auto before = std::exchange(cpu_time_, checkpoint_thread_.cpu_time());
  if (cpu_time_ != before) answer_(DiskWorkHasMoved{});
}

// Decides whether a save may only have rewritten the checkpoint that the program had loaded. If the program
// saved and was then killed from outside, the save came from training. If the program failed by itself, or
// saves only after the failure, that is not certain.
void AttemptFiles::perform(const NoteFailure& failure) {
  suspects_rewrite_ =
      rewrites_ != nullptr && (diagnose::is_program_error(failure.fault) || !rewrites_->saw_any_save());
}

void AttemptFiles::perform(const CloseAttempt& close) {
  is_closing_ = true;
  end_of_watch_.set_value();
  log_thread_.post([this] { fs::remove(address_file_); });
  if (suspects_rewrite_ && rewrites_->saw_only_an_early_save()) perform(Record{store::event::rewrote_once()});
  const bool has_finished = !close.was_aborted && !close.was_cut_short;
  // The last lines of metrics may still label a checkpoint, so they come first.
  follower_.close(has_finished, [this, close, has_finished] {
    checkpoint_thread_.post(
        [=, this] { committer_.close(/*exited_cleanly=*/!close.was_aborted, has_finished); },
        [this](const auto& /*error*/) {
          log_thread_.post([this] { log_.sync(); },
                           [this](const auto& /*error*/) { answer_(AttemptClosed{}); });
        });
  });
}

}  // namespace run::coordinator
