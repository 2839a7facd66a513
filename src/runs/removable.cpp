#include "runs/removable.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "config/toml.hpp"
#include "runs/status_query.hpp"
#include "store/run_info.hpp"

namespace run::runs {
namespace {

// The paths that a run has been given: what it waits for, where it starts, and each value of its config that
// is a path.
std::vector<fs::path> paths_used_by(const Run& run) {
  const store::RunInfo info = store::read_info(run.folder);
  Strings words{info.cwd};
  if (const store::Launch* launch = run.history.current_launch())
    std::ranges::copy(launch->after, std::back_inserter(words));
  for (const Json& value : config::read_unchecked(run.folder.config())) {
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      if (!item.is_string()) continue;
      words.push_back(item);
      std::string text = item;
      std::ranges::replace_if(text, [](char c) { return contains("=\"'\n;", {&c, 1}); }, ' ');
      std::ranges::move(split(text, ' '), std::back_inserter(words));
    }
  }
  std::vector<fs::path> paths;
  for (const std::string& word : words) {
    std::error_code error;
    if (contains(word, "/")) paths.push_back(fs::weakly_canonical(info.cwd / word, error));
  }
  return paths;
}

void check_not_needed(const std::vector<store::Target>& targets, const Env& env) {
  std::vector<store::Target> all = store::find_matching({}, env);
  for (const store::Target& target : targets)
    std::ranges::move(store::targets_of_name(target.dir().parent_path()), std::back_inserter(all));
  Runs others = read_runs(store::runs_of(all), store::Depth::kLatest, /*lenient=*/true);
  check_runs(others, {env, -1, slurm::kControllerTimeout});
  for (const Run& other : others) {
    if (other.status.has_ended()) continue;
    for (const fs::path& path : paths_used_by(other)) {
      const auto needed =
          std::ranges::find_if(targets, [&](const store::Target& one) { return is_within(path, one.dir()); });
      if (needed == targets.end()) continue;
      throw Error(fmt::format("{} is {}, and needs {}, so nothing was removed", other.folder.label(),
                              name_of(other.status.state), needed->label()),
                  "wait for it, or end it with: run cancel " + shell_quote(other.folder.label()));
    }
  }
}

}  // namespace

void check_removable(const std::vector<store::Target>& targets, const Env& env) {
  for (const store::Target& target : targets) {
    if (!target.link) continue;
    throw UsageError(fmt::format("{} is a link to {}, so nothing was removed", target.link->string(),
                                 target.dir().string()),
                     "name that folder to remove what is in it, or remove the link with rm");
  }
  const std::vector<store::RunFolder> folders = store::runs_of(targets);
  for (const store::RunFolder& folder : folders) store::check_owned(folder);
  for (const auto& [folder, history, status] : query_status(folders, {env, -1, slurm::kControllerTimeout})) {
    if (!status.check_error.empty())
      throw Error(folder.label() + " may still be running, so nothing was removed: " + status.check_error,
                  "try again later, or on the machine where it ran");
    if (!status.has_ended())
      throw Error(fmt::format("{} is {}, so nothing was removed", folder.label(), name_of(status.state)),
                  "end it first, with: run cancel " + shell_quote(folder.label()));
  }
  check_not_needed(targets, env);
}

}  // namespace run::runs
