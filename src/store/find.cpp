#include "store/find.hpp"

#include <unistd.h>

#include <algorithm>

#include "base/error.hpp"
#include "store/events.hpp"

namespace run::store {
namespace {

using Runs = std::vector<RunFolder>;

Strings remembered_roots(const Env& env) {
  const auto dir = user_state_dir(env);
  Strings roots = split(dir && is_file(*dir / "roots") ? read_file(*dir / "roots") : "", '\n');
  std::erase(roots, "");
  return roots;
}

bool is_run(const fs::path& dir) { return is_file(RunFolder{dir}.info()); }

bool is_readable(const fs::path& dir) { return is_dir(dir) && access(dir.c_str(), R_OK | X_OK) == 0; }

// The runs in root/name, highest number first.
Runs runs_in(const fs::path& parent) {
  Strings names = is_readable(parent) ? list_dir(parent) : Strings{};
  std::ranges::sort(names, std::greater(), run_number);
  Runs runs;
  for (const std::string& name : names) {
    if (run_number(name) && is_run(parent / name)) runs.push_back({parent / name});
  }
  return runs;
}

// What the word could mean in one root, apart from a job id.
Runs named_in(const fs::path& root, const std::string& wanted) {
  if (is_run(root / wanted)) return {{root / wanted}};
  Runs runs = runs_in(root / wanted);
  runs.resize(std::min<size_t>(runs.size(), 1));
  return runs;
}

bool had_job(const History& history, const std::string& id) {
  return std::ranges::any_of(history.launches, [&](const Launch& launch) { return launch.job_id == id; }) ||
         std::ranges::any_of(history.attempts, [&](const Attempt& attempt) { return attempt.job_id == id; });
}

// The most recently launched run, of all or of those that had the given job.
std::optional<RunFolder> latest(const Strings& roots, const std::optional<std::string>& job_id) {
  std::optional<RunFolder> found;
  double found_time = -1;
  for (const fs::path root : roots) {
    for (const std::string& name : list_dir(root)) {
      for (const RunFolder& run : runs_in(root / name)) {
        const History history = read_history(run);
        double time = history.attempts.empty()
                          ? 0
                          : history.attempts.back().time;  // under a launcher of the user's own
        if (const Launch* launch = history.current_launch()) time = launch->time;
        if (time > found_time && (!job_id || had_job(history, *job_id)))
          std::tie(found, found_time) = std::pair(run, time);
      }
    }
  }
  return found;
}

}  // namespace

void remember_root(const fs::path& root, const Env& env) {
  const auto dir = user_state_dir(env);
  try {
    const Strings roots = remembered_roots(env);
    if (!dir || std::ranges::find(roots, root.string()) != roots.end()) return;
    fs::create_directories(*dir);
    write_all(open_for_append(*dir / "roots").get(), root.string() + "\n");
  } catch (const std::exception&) {
    return;
  }
}

RunFolder find_run(const std::string& wanted, const Env& env) {
  if (wanted.empty()) throw UsageError("the name of the run is empty", "give its folder, or `last`");
  if (is_run(wanted)) return {fs::canonical(wanted)};
  // The current folder comes before the remembered roots.
  for (const char* root : {".", "runs"}) {
    for (const RunFolder& run : named_in(root, wanted)) return {fs::canonical(run.dir)};
  }

  if (wanted == "last" && is_readable("runs")) {
    if (auto run = latest({fs::canonical("runs")}, std::nullopt)) return *run;
  }

  Strings roots = remembered_roots(env);
  roots.emplace_back("runs");
  std::erase_if(roots, [](const std::string& root) { return !is_readable(root); });
  for (std::string& root : roots) root = fs::canonical(root);
  std::ranges::sort(roots);
  roots.erase(std::ranges::unique(roots).begin(), roots.end());

  Strings matches;
  for (const std::string& root : roots) {
    for (const RunFolder& run : named_in(root, wanted)) matches.push_back(run.dir);
  }
  if (matches.size() == 1) return {fs::canonical(matches.front())};
  if (matches.size() > 1)
    throw UsageError(wanted + " could be " + join(matches, " or "), "give the run's folder");
  if (wanted == "last" || is_digit(wanted.front())) {
    if (auto run = latest(roots, wanted == "last" ? std::nullopt : std::optional(wanted))) return *run;
  }
  throw UsageError("found no run for '" + wanted + "'" + (roots.empty() ? "" : " in " + join(roots, ", ")),
                   "give its folder, name/run_3, a name, a job id, or last");
}

}  // namespace run::store
