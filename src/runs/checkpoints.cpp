#include "runs/checkpoints.hpp"

#include "checkpoint/catalog.hpp"
#include "checkpoint/own_files.hpp"
#include "config/load.hpp"
#include "config/toml.hpp"
#include "plan/rank.hpp"
#include "store/run_info.hpp"

namespace run::runs {

std::optional<checkpoint::Pattern> pattern_of(const store::RunFolder& folder) {
  if (!config::read_unchecked(folder.config()).contains("recovery.checkpoint_glob")) return std::nullopt;
  const auto glob = plan::checkpoint_glob(config::load_in_rank(folder.config(), current_env()),
                                          store::read_info(folder).run_id);
  return glob ? std::optional(checkpoint::Pattern(folder, *glob)) : std::nullopt;
}

NewestCheckpoint newest_checkpoint(const store::RunFolder& folder, const store::History& history) {
  try {
    if (const auto all = checkpoint::list_checkpoints(folder.checkpoints()); !all.empty())
      return {all.front().path_in_run(), all.front().step};
    const auto pattern = pattern_of(folder);
    const auto file = pattern ? checkpoint::newest_whole_file(*pattern, history) : std::nullopt;
    return file ? NewestCheckpoint{.path = file->path, .file_time = file->time} : NewestCheckpoint{};
  } catch (const std::exception& error) {
    return {.error = error.what()};
  }
}

}  // namespace run::runs
