#include "view/exporter.hpp"

#include <fcntl.h>

#include <map>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "base/log.hpp"
#include "base/process.hpp"
#include "base/random.hpp"
#include "runs/wait_for_end.hpp"
#include "store/find.hpp"
#include "templates/export.py.hpp"
#include "view/export.hpp"

namespace run::view {
namespace {

constexpr Duration kExportInterval = std::chrono::seconds(30);
constexpr int kExitNoSdk = 3;  // the exit status of templates/export.py

// A running TensorBoard reads only what is appended, or a file with a later name. So the file grows if the
// run has only added steps, and otherwise a new file takes its place. The old file is emptied and not
// removed, since TensorBoard stops reading a folder once the file that it was reading is gone.
void update_event_file(const fs::path& dir, const std::string& bytes) {
  constexpr std::string_view kPrefix = "events.out.tfevents.export-";
  fs::create_directories(dir);
  Strings earlier = list_dir(dir);
  std::erase_if(earlier, [&](const std::string& name) { return !name.starts_with(kPrefix); });
  if (!earlier.empty()) {
    const fs::path path = dir / earlier.back();
    if (const std::string old = read_file(path); bytes.starts_with(old))
      return write_at(open_file(path, O_WRONLY), old.size(), std::string_view(bytes).substr(old.size()),
                      path);
  }
  const int64_t last = earlier.empty() ? 0 : parse_count(earlier.back().substr(kPrefix.size())).value_or(0);
  replace_file(dir / fmt::format("{}{:06}", kPrefix, last + 1), bytes);
  for (const std::string& name : earlier) fs::resize_file(dir / name, 0);
}

// A folder that only its owner can read, and that lasts as long as the object.
struct ScratchDir {
  ScratchDir() { create_dir(path, S_IRWXU); }
  ScratchDir(const ScratchDir&) = delete;
  ScratchDir& operator=(const ScratchDir&) = delete;
  ~ScratchDir() { remove_tree(path); }

  fs::path path = fs::temp_directory_path() / ("run-export-" + random_hex(8));
};

// Writes runs to files, or hands them to a tracker's SDK in a Python process.
class Exporter {
 public:
  // `swept` are the keys that differ between the points of the sweeps.
  Exporter(const ExportOptions& options, const Env& env, const Signals& signals, Strings swept)
      : options_(options), env_(env), signals_(signals), swept_(std::move(swept)) {}

  // Sends the runs that have changed since the last call.
  void send(const runs::Runs& runs);

 private:
  using Version = std::pair<store::State, off_t>;  // a run's state and the size of its metrics

  void write_csv(const runs::Runs& runs) const;
  void write_event_files(const runs::Runs& runs) const;
  void send_to_tracker(const runs::Runs& runs) const;

  const ExportOptions& options_;
  const Env& env_;
  const Signals& signals_;
  Strings swept_;
  std::map<fs::path, Version> sent_;
};

void Exporter::send(const runs::Runs& runs) {
  std::map<fs::path, Version> versions;
  runs::Runs changed;
  for (const runs::Run& run : runs) {
    const Version version{run.status.state, examine(run.folder.metrics()).value_or(FileInfo{}).st_size};
    versions.emplace(run.folder.dir, version);
    if (!sent_.contains(run.folder.dir) || sent_.at(run.folder.dir) != version) changed.push_back(run);
  }
  if (changed.empty()) return;
  if (options_.to == "csv") write_csv(runs);
  if (options_.to == "tensorboard") write_event_files(changed);
  if (options_.to_tracker()) send_to_tracker(changed);
  sent_ = std::move(versions);
}

void Exporter::write_csv(const runs::Runs& runs) const {
  std::vector<ExportedRun> exported;
  for (const runs::Run& run : runs) exported.push_back(read_for_export(run, swept_));
  if (options_.output.empty()) {
    write_stdout(to_csv(exported));
  } else {
    replace_file(fs::absolute(options_.output), to_csv(exported));
  }
}

void Exporter::write_event_files(const runs::Runs& runs) const {
  const fs::path root = fs::absolute(options_.output.empty() ? "run-tensorboard" : options_.output);
  for (const runs::Run& run : runs) {
    const ExportedRun exported = read_for_export(run, swept_);
    const fs::path dir = root / (exported.text("label") + "-" + exported.text("run_id"));
    update_event_file(dir, to_event_file(exported));
    if (sent_.empty()) write_stdout(dir.lexically_normal().string() + "\n");
  }
}

void Exporter::send_to_tracker(const runs::Runs& runs) const {
  const std::string python = options_.python.empty() ? "python3" : options_.python;
  const std::string remedy =
      fmt::format("install it there (pip install {}), or give --python with the Python that has it",
                  options_.to == "wandb" ? "wandb" : "mlflow-skinny");
  if (contains(python, "/") ? !is_file(python) : !find_program(python, env_))
    throw UsageError("there is no " + python + " to run the tracker's SDK", "give --python PATH");
  const ScratchDir scratch;
  replace_file(scratch.path / "export.py", templates::export_py);
  for (int number = 0; const runs::Run& run : runs) {
    const fs::path path = scratch.path / fmt::format("{:09}.jsonl", number++);
    write_at(open_for_append(path), 0, to_json_lines(read_for_export(run, swept_)), path);
  }
  const Output output =
      capture({python, scratch.path / "export.py", options_.to, scratch.path, options_.project}, env_,
              std::chrono::days(1), signals_.fd());
  write_stdout(printable(output.out));
  if (output.exit.ok()) return write_stderr(printable(output.err));
  if (Signals::ending_is_pending()) throw Error("the export was interrupted", "repeat it to send the rest");
  if (output.exit.status == kExitNoSdk)
    throw UsageError(fmt::format("{} cannot import {}: {}", python, options_.to, trim(output.err)), remedy);
  write_stderr(printable(output.err));
  throw Error(fmt::format("the export to {} {}", options_.to, output.exit.describe()),
              options_.to == "wandb"
                  ? "check `wandb login`, or set WANDB_MODE=offline; it is safe to repeat"
                  : "set MLFLOW_TRACKING_URI to a server or a folder; it is safe to repeat");
}

}  // namespace

bool export_runs(const ExportOptions& options, const Env& env) {
  const std::vector<store::Target> targets = store::find_targets(options.runs, env);
  Strings swept;
  for (const store::Target& target : targets) {
    if (target.sweep) swept.insert(swept.end(), target.sweep->keys.begin(), target.sweep->keys.end());
  }
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  const Signals signals = Signals::endings();
  Exporter exporter(options, env, signals, swept);
  exporter.send(runs::current_status(folders, env));
  if (!options.follow) return true;

  auto due = Clock::now() + kExportInterval;
  const auto send_if_due = [&] {
    if (Clock::now() < due) return true;
    try {
      exporter.send(runs::query_status(folders, {env, signals.fd()}));
    } catch (const Error& error) {
      warn("{}; trying again in {}", error.what(), format_duration(kExportInterval));
    }
    due = Clock::now() + kExportInterval;
    return true;
  };
  if (!runs::await_end(folders, env, signals, {[](const runs::Runs& /*runs*/) {}, send_if_due})) return false;
  exporter.send(runs::current_status(folders, env));
  return true;
}

}  // namespace run::view
