#pragma once

#include <atomic>
#include <future>

#include "checkpoint/commit.hpp"
#include "checkpoint/pattern.hpp"
#include "coordinator/hashing_by_workers.hpp"
#include "coordinator/machine.hpp"
#include "coordinator/metrics_follower.hpp"
#include "coordinator/rewrite_watch.hpp"
#include "metrics/writer.hpp"
#include "search/early_stopper.hpp"
#include "store/live_address.hpp"

namespace run::coordinator {

struct FileSettings {
  checkpoint::Retention retention;
  std::optional<std::string> checkpoint_glob;
  bool writes_tensorboard = false;
  MetricSources sources;
  bool has_auto_interval = false;
  std::optional<int64_t> memory_limit_bytes;  // on each node
  std::optional<int64_t> evaluate_every;
  std::optional<int64_t> configured_last_step;

  static FileSettings of(const config::Config& config, const layout::Layout& job_step,
                         const store::AttemptRef& run);
};

// Does the coordinator's work in the run folder for one attempt, on background threads. Checkpoints have a
// thread of their own, so that a long commit does not delay faults, metrics or the check of the folder.
class AttemptFiles {
 public:
  using Answer = std::function<void(Machine::Event)>;

  AttemptFiles(Loop& loop, const FileSettings& settings, store::AttemptRef attempt, Answer answer);
  AttemptFiles(const AttemptFiles&) = delete;
  AttemptFiles& operator=(const AttemptFiles&) = delete;
  ~AttemptFiles() { hashing_.close(); }

  // Lets the run's owner find the coordinator until the attempt is closed.
  void publish(const store::LiveAddress& address);

  void perform(const Note& note);
  void perform(const Record& record);
  void perform(const RecordUsage& record);
  void perform(const ForgetNode& forget);
  void perform(const WriteMetrics& metrics);
  void perform(const CompareWithSiblings& request);
  void perform(const PrepareAttempt& request);
  void perform(const FindLatest& request);
  void perform(const Commit& commit);
  void perform(const GiveHashes& hashes) { hashing_.answer(hashes.result); }
  void perform(const MeasureSaves& request);
  void perform(const MeasureDiskWork& request);
  void perform(const NoteFailure& failure);
  void perform(const CloseAttempt& close);

 private:
  // Runs `work` on the checkpoint thread, and answers with its result, or with Failed.
  void answer_with(const std::string& what, int retries, std::function<Machine::Event()> work);
  Prepared prepare(int tries);
  fs::path find_resume_file(const std::string& glob, const store::History& history, int tries);
  void label_checkpoints(int64_t step, const WriteMetrics& metrics);
  void keep_for_evaluation(const checkpoint::Checkpoint& checkpoint) const;
  void watch_folder();

  Loop& loop_;
  const FileSettings& settings_;
  store::AttemptRef attempt_;
  Answer answer_;
  store::CoordinatorLog log_;  // the log thread and the checkpoint thread both write to it
  std::atomic<bool> is_closing_ = false;
  RewriteWatch* rewrites_ = nullptr;  // the event loop's pointer to `new_rewrites_`, once that is set
  bool suspects_rewrite_ = false;
  bool is_measuring_ = false;
  std::chrono::nanoseconds cpu_time_{};  // of the checkpoint thread, when it was last measured
  bool has_metrics_ = false;
  std::optional<bool> loss_is_finite_;  // the value that the committer was last given
  bool has_dropped_metrics_ = false;
  bool has_failed_to_compare_ = false;

  metrics::Writer metrics_;  // these three are for the log thread
  store::CoordinatorLog usage_log_;
  bool has_usage_log_ = false;
  fs::path address_file_;
  std::optional<search::EarlyStopper> early_stopper_;  // for the log thread, once `prepare` has set it
  MetricsFollower follower_;
  HashingByWorkers hashing_;
  checkpoint::Committer committer_;  // these three are for the checkpoint thread
  std::optional<uintmax_t> staged_bytes_;
  std::unique_ptr<RewriteWatch> new_rewrites_;  // the event loop uses it through `rewrites_`

  // These are declared last, so that their work ends before the other members are destroyed.
  Background folder_thread_;
  Background log_thread_;
  Background checkpoint_thread_;
  std::promise<void> end_of_watch_;  // destroying it also ends the work of the folder thread
};

}  // namespace run::coordinator
