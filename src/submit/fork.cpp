#include "submit/fork.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/file_tree.hpp"
#include "checkpoint/catalog.hpp"
#include "checkpoint/cut_short.hpp"
#include "checkpoint/roll_back.hpp"
#include "config/load.hpp"
#include "config/rules.hpp"
#include "plan/program.hpp"
#include "plan/rank.hpp"
#include "runs/checkpoints.hpp"
#include "runs/status.hpp"
#include "submit/earlier_run.hpp"
#include "supervisor/program_source.hpp"

namespace run::submit {
namespace {

// A folder's own name may have a colon.
std::pair<std::string, std::string> split_at_checkpoint(const std::string& name) {
  const size_t colon = name.rfind(':');
  if (colon == std::string::npos || store::is_run_or_sweep(name)) return {name, ""};
  return {name.substr(0, colon), name.substr(colon + 1)};
}

// `name` is the match's path in the run folder, or its last part.
fs::path find_own_file(const checkpoint::Pattern& pattern, const std::string& name) {
  const store::RunFolder& folder = pattern.folder();
  Strings all;
  Strings found;
  for (const store::CheckpointFile& file : pattern.matches()) {
    all.push_back(file.path);
    if (folder.dir / file.path == folder.dir / name || fs::path(file.path).filename() == name)
      found.push_back(file.path);
  }
  if (found.size() != 1) {
    throw UsageError(
        fmt::format("{} has no single checkpoint '{}'", folder.label(), name),
        all.empty() ? "nothing matches its recovery.checkpoint_glob" : "it has " + abridge(all, 20));
  }
  fs::path path = folder.dir / found.front();
  if (const auto damage = checkpoint::find_cut_short(path, {}))
    throw UsageError(fmt::format("{} is not a valid checkpoint: {}", path.string(), *damage), "name another");
  return path;
}

}  // namespace

Fork::Fork(const std::string& name, const Env& env) {
  const auto [run, wanted] = split_at_checkpoint(name);
  const ChosenRun chosen = choose_run(store::find_target(run, env), env);
  folder_ = chosen.folder;
  const std::string run_id = store::read_info(folder_).run_id;
  config_ = config::load_frozen(folder_.config(), {}, env);
  const bool wants_newest = wanted.empty() || (wanted == "last" && config_->has("recovery.checkpoint_glob"));
  if (wants_newest && !chosen.checkpoint) {
    throw UsageError(folder_.label() + " has no checkpoint that run knows of",
                     "--after hands on its folder, as {after.run_dir}");
  }
  const std::string choice = wants_newest ? chosen.checkpoint.value_or("").string() : wanted;
  const auto pattern = runs::pattern_of(folder_);
  is_own_file_ = pattern.has_value();
  checkpoint_ = pattern ? find_own_file(*pattern, choice) : checkpoint::find_checkpoint(folder_, choice);
  const store::History history = store::read_history(folder_);
  has_finished_ = folder_.dir / runs::newest_checkpoint(folder_, history).path.value_or("") == checkpoint_ &&
                  runs::recorded_end(history).value_or(runs::Status{}).state == store::State::kCompleted;
  const auto manifest = pattern ? std::nullopt : checkpoint::read_manifest(checkpoint_);
  parent_ = {folder_.dir, run_id, checkpoint_.filename(),
             manifest ? std::optional(manifest->step) : std::nullopt};
}

Strings Fork::check(const config::Config& config) const {
  const config::Config& earlier = config_.value();
  if (is_own_file_ != config.has("recovery.checkpoint_glob") ||
      (config.uses_recipe() && !earlier.uses_recipe() && !is_file(checkpoint_ / "optimizer.safetensors"))) {
    throw UsageError(
        fmt::format("{} saves its checkpoints in another way than this config's program", folder_.label()),
        "give the program the path instead: use --after, and {after.checkpoint} in the config");
  }
  config::check_same_model(earlier, config, folder_.label());
  Strings warnings;
  if (config.resumable() != true &&
      !plan::is_expected_to_resume(config, supervisor::read_program_source(config, ".")) &&
      plan::command_text(config) != plan::command_text(earlier))
    warnings.emplace_back(
        "the program does not seem to resume from checkpoints, so --from may change nothing");
  if (const auto steps = config.find<int64_t>("train.steps");
      steps && parent_.step >= steps && config.find<std::string>("train.mode").value_or("fit") == "fit") {
    warnings.push_back(
        fmt::format("the checkpoint is from step {}, and train.steps is {}, so there is nothing left to "
                    "train; raise train.steps",
                    parent_.step.value_or(0), *steps));
  } else if (has_finished_ && !config::last_step(config)) {
    warnings.push_back(
        folder_.label() +
        " had finished at this checkpoint, so the fork trains only if it has more steps or epochs");
  }
  return warnings;
}

void Fork::copy_to(const store::RunFolder& folder, const config::Config& config,
                   const std::string& run_id) const {
  if (!is_own_file_) return checkpoint::start_from(folder, checkpoint_);
  // A program may write into its file again, so this is no hard link.
  const std::string relative =
      replace_all(checkpoint_.lexically_relative(folder_.dir).string(), parent_.run_id, run_id);
  fs::create_directories((folder.dir / relative).parent_path());
  const double written = checkpoint::last_written(checkpoint_);
  copy_tree(fs::canonical(checkpoint_), folder.dir / relative, CopyMode::kBytes);
  if (checkpoint::last_written(checkpoint_) != written)
    throw Error(checkpoint_.string() + " changed while it was being copied", "try again");
  for (const TreeEntry& entry :
       is_dir(checkpoint_) ? list_tree(folder.dir / relative) : std::vector<TreeEntry>()) {
    if (fs::exists(checkpoint_ / entry.name) && !fs::exists(folder.dir / relative / entry.name)) {
      throw Error((checkpoint_ / entry.name).string() +
                      " links to a file outside its checkpoint, which a fork would lack",
                  "give the program the path instead: use --after, and {after.checkpoint} in the config");
    }
  }
  if (checkpoint::Pattern(folder, plan::checkpoint_glob(config, run_id).value_or("")).matches().empty()) {
    config.reject("recovery.checkpoint_glob", "recovery.checkpoint_glob does not match " + relative,
                  "use the pattern of " + folder_.label());
  }
}

}  // namespace run::submit
