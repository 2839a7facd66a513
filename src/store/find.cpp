#include "store/find.hpp"

#include <fnmatch.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <functional>
#include <set>
#include <unordered_set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/history.hpp"
#include "store/run_info.hpp"

namespace run::store {
namespace {

using Paths = std::vector<fs::path>;

Strings remembered_roots(const Env& env) {
  const auto dir = user_state_dir(env);
  Strings roots = split(dir && is_file(*dir / "roots") ? read_file(*dir / "roots") : "", '\n');
  std::erase(roots, "");
  return roots;
}

bool is_run(const fs::path& dir) { return is_file(RunFolder{dir}.info()); }

bool is_readable_dir(const fs::path& dir) { return is_dir(dir) && access(dir.c_str(), R_OK | X_OK) == 0; }

// Returns the complete run or sweep folders with names like PREFIX3, lowest number first.
Paths numbered_in(const fs::path& parent, const Strings& names, std::string_view prefix) {
  std::vector<std::pair<int64_t, const std::string*>> numbered;
  for (const std::string& name : names) {
    if (const auto number = number_after(prefix, name)) numbered.emplace_back(*number, &name);
  }
  std::ranges::sort(numbered);
  Paths dirs;
  for (const auto& [number, name] : numbered) {
    if (fs::path dir = parent / *name; is_run_or_sweep(dir)) dirs.push_back(std::move(dir));
  }
  return dirs;
}

Strings names_in(const fs::path& dir) { return is_readable_dir(dir) ? list_dir(dir) : Strings{}; }

Target target_at(const fs::path& dir) {
  if (is_run(dir)) return {{{dir}}};
  const Sweep sweep = read_sweep(dir);
  Target target{points_of(sweep), sweep};
  if (target.runs.empty()) throw UsageError(dir.string() + " has no points left", "submit the sweep again");
  return target;
}

Target target_named(const fs::path& path) {
  Target target = target_at(fs::canonical(path));
  if (const fs::path name = path.has_filename() ? path : path.parent_path(); fs::is_symlink(name))
    target.link = name.lexically_normal();
  return target;
}

std::vector<Target> targets_in_roots(const Paths& roots) {
  std::vector<Target> targets;
  for (const fs::path& root : roots) {
    for (const std::string& name : names_in(root))
      std::ranges::move(targets_of_name(root / name), std::back_inserter(targets));
  }
  return targets;
}

// Returns the run or sweep that `wanted` names in this root. It does not look for job ids.
std::optional<fs::path> named_in(const fs::path& root, const std::string& wanted) {
  fs::path dir = root / wanted;
  if (is_run_or_sweep(dir)) return dir;
  const Strings names = names_in(dir);
  const Paths runs = numbered_in(dir, names, kRunPrefix);
  const Paths sweeps = numbered_in(dir, names, kSweepPrefix);
  if (runs.empty() && sweeps.empty()) return std::nullopt;
  const bool run_is_newer = sweeps.empty() || (!runs.empty() && read_info({runs.back()}).created >
                                                                    read_sweep(sweeps.back()).created);
  return run_is_newer ? runs.back() : sweeps.back();
}

bool had_job(const History& history, const std::function<bool(const std::string&)>& matches) {
  const auto in = [&](const auto& record) { return record.job_id && matches(*record.job_id); };
  return std::ranges::any_of(history.launches, in) || std::ranges::any_of(history.attempts, in);
}

bool is_task_of(const std::string& id, const std::string& array) { return id.starts_with(array + "_"); }

bool is_evaluation(const RunFolder& run) try { return read_info(run).is_evaluation(); } catch (const Error&) {
  return false;
}

// Returns the most recently launched run or sweep, other than an evaluation that a run has submitted. With
// `job_id`, it considers only those that had this job.
std::optional<Target> latest(const Paths& roots, const std::optional<std::string>& job_id) {
  struct Candidate {
    double changed;  // each launch adds a file to events/, so no launch is later than this
    const RunFolder* run;
    const Target* target;
  };
  constexpr double kClockSkew = 300;
  const std::vector<Target> targets = targets_in_roots(roots);
  std::vector<Candidate> candidates;
  for (const Target& target : targets) {
    for (const RunFolder& run : target.runs) {
      struct stat info{};
      stat(run.events().c_str(), &info);
      candidates.push_back({static_cast<double>(info.st_mtime) + kClockSkew, &run, &target});
    }
  }
  std::ranges::sort(candidates, std::greater(), &Candidate::changed);
  std::optional<Target> found;
  double found_time = -1;
  for (const auto& [changed, run, target] : candidates) {
    if (changed < found_time) break;
    History history;
    try {
      history = read_history(*run, job_id ? Depth::kUsual : Depth::kLatest);
    } catch (const Error& error) {
      warn("{}", error.what());
      continue;
    }
    if (history.launch_time() <= found_time || (!job_id && is_evaluation(*run))) continue;
    const bool by_own_id = job_id && had_job(history, [&](const std::string& id) { return id == *job_id; });
    if (job_id && !by_own_id &&
        !had_job(history, [&](const std::string& id) { return is_task_of(id, *job_id); }))
      continue;
    found = by_own_id && !history.shares_job() ? Target{{*run}} : *target;
    found_time = history.launch_time();
  }
  // A sweep may have several job arrays, so keep only the points of this one, or of this shared job.
  if (job_id && found && found->sweep)
    std::erase_if(found->runs, [&](const RunFolder& run) {
      return !had_job(read_history(run),
                      [&](const std::string& id) { return id == *job_id || is_task_of(id, *job_id); });
    });
  return found;
}

std::string hint_for(const std::string& wanted, const Paths& roots) {
  const std::string typed = wanted.substr(0, wanted.find('/'));
  for (const fs::path& root : roots) {
    for (const std::string& name : names_in(root)) {
      if (name != typed && edit_distance(name, typed) <= typed.size() / 3)
        return "did you mean " + name + wanted.substr(typed.size()) + "?";
    }
  }
  return "give its folder, name/run_3, name/sweep_2, a name, a job id, or last; `run ls` lists them";
}

}  // namespace

bool is_run_or_sweep(const fs::path& dir) { return is_run(dir) || is_file(dir / kSweepFile); }

std::vector<RunFolder> points_of(const Sweep& sweep) {
  std::vector<RunFolder> points;
  for (fs::path& dir : numbered_in(sweep.dir, names_in(sweep.dir), kRunPrefix))
    points.push_back({std::move(dir)});
  return points;
}

std::vector<RunFolder> runs_of(const std::vector<Target>& targets) {
  std::vector<RunFolder> runs;
  std::unordered_set<std::string_view> seen;
  for (const Target& target : targets) {
    for (const RunFolder& run : target.runs) {
      if (seen.insert(run.dir.native()).second) runs.push_back(run);
    }
  }
  return runs;
}

void remember_root(const fs::path& root, const Env& env) {
  const auto dir = user_state_dir(env);
  try {
    if (!dir || has(remembered_roots(env), root.string())) return;
    fs::create_directories(*dir);
    write_all(open_for_append(*dir / "roots").get(), root.string() + "\n");
  } catch (const std::exception&) {
    return;
  }
}

std::vector<fs::path> known_roots(const Env& env) {
  Strings listed = remembered_roots(env);
  listed.emplace_back("runs");
  std::set<fs::path> roots;
  for (const std::string& root : listed) {
    if (is_readable_dir(root)) roots.insert(fs::canonical(root));
  }
  return {roots.begin(), roots.end()};
}

std::vector<Target> targets_of_name(const fs::path& dir) {
  const Strings names = names_in(dir);
  std::vector<Target> targets;
  for (fs::path& run : numbered_in(dir, names, kRunPrefix)) targets.push_back({{{std::move(run)}}});
  for (const fs::path& sweep : numbered_in(dir, names, kSweepPrefix)) {
    try {
      targets.push_back(target_at(sweep));
    } catch (const Error& error) {
      warn("{}", error.what());
    }
  }
  return targets;
}

Target find_target(const std::string& wanted, const Env& env) {
  if (wanted.empty()) throw UsageError("the name of the run is empty", "give its folder, or `last`");
  // The current folder comes before the remembered roots.
  for (const char* root : {".", "runs"}) {
    if (const auto dir = named_in(root, wanted)) return target_named(*dir);
  }
  if (wanted == "last" && is_readable_dir("runs")) {
    if (auto target = latest({fs::canonical("runs")}, std::nullopt)) return *target;
  }

  const Paths roots = known_roots(env);
  Strings matches;
  for (const fs::path& root : roots) {
    if (const auto dir = named_in(root, wanted)) matches.push_back(*dir);
  }
  if (matches.size() == 1) return target_named(matches.front());
  if (matches.size() > 1)
    throw UsageError(wanted + " could be " + join(matches, " or "), "give the run's folder");
  if (wanted == "last" || is_digit(wanted.front())) {
    if (auto target = latest(roots, wanted == "last" ? std::nullopt : std::optional(wanted))) return *target;
  }
  throw UsageError("found no run for '" + wanted + "'" +
                       (roots.empty() ? "" : " in " + join({roots.begin(), roots.end()}, ", ")),
                   hint_for(wanted, roots));
}

RunFolder find_one_run(const std::string& wanted, const Env& env) {
  const Target target = find_target(wanted, env);
  if (!target.sweep) return target.runs.front();
  throw UsageError(target.label() + " is a sweep",
                   "name one of its points, as in " + shell_quote(target.label() + "/run_0"));
}

std::vector<Target> find_targets(const Strings& names, const Env& env) {
  std::vector<Target> targets;
  for (const std::string& name : names.empty() ? Strings{"last"} : names)
    targets.push_back(find_target(name, env));
  return targets;
}

std::vector<Target> find_matching(const Strings& patterns, const Env& env) {
  const Paths roots = known_roots(env);
  if (patterns.empty()) return targets_in_roots(roots);
  std::vector<Target> targets;
  const auto add = [&](std::vector<Target> more) { std::ranges::move(more, std::back_inserter(targets)); };
  for (const std::string& pattern : patterns) {
    const size_t before = targets.size();
    for (const fs::path& root : roots) {
      for (const std::string& name : list_dir(root)) {
        if (name == pattern || fnmatch(pattern.c_str(), name.c_str(), 0) == 0)
          add(targets_of_name(root / name));
      }
    }
    if (targets.size() == before && is_dir(pattern) && !is_run_or_sweep(pattern)) {
      add(targets_of_name(fs::canonical(pattern)));
      add(targets_in_roots({fs::canonical(pattern)}));
    }
    if (targets.size() == before) targets.push_back(find_target(pattern, env));
  }
  return targets;
}

}  // namespace run::store
