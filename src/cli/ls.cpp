#include <fnmatch.h>
#include <unistd.h>

#include <algorithm>
#include <map>

#include "base/error.hpp"
#include "base/log.hpp"
#include "cli/commands.hpp"
#include "view/listing.hpp"
#include "view/waiting.hpp"

namespace run::cli {
namespace {

using Targets = std::vector<store::Target>;

struct ListOptions {
  Strings names;
  Strings states;
  std::optional<std::string> since;
  std::string metric;
  bool highest = false;
  bool lowest = false;
  Strings keys;
  size_t limit = SIZE_MAX;
  bool json = false;
};

// A name stands for all of its runs here.
Targets targets_named(const std::string& word, const std::vector<fs::path>& roots, const Env& env) {
  Targets targets;
  const auto add = [&](Targets more) { std::ranges::move(more, std::back_inserter(targets)); };
  for (const fs::path& root : roots) {
    for (const std::string& name : list_dir(root)) {
      if (name == word || fnmatch(word.c_str(), name.c_str(), 0) == 0)
        add(store::targets_of_name(root / name));
    }
  }
  if (targets.empty() && is_dir(word) && !store::is_run_or_sweep(word)) {
    add(store::targets_of_name(fs::canonical(word)));
    add(store::targets_in_root(fs::canonical(word)));
  }
  if (targets.empty()) targets.push_back(store::find_target(word, env));
  return targets;
}

Targets find_listed(const Strings& names, const Env& env) {
  const std::vector<fs::path> roots = store::known_roots(env);
  Targets targets;
  for (const std::string& name : names)
    std::ranges::move(targets_named(name, roots, env), std::back_inserter(targets));
  if (!names.empty()) return targets;
  for (const fs::path& root : roots)
    std::ranges::move(store::targets_in_root(root), std::back_inserter(targets));
  return targets;
}

std::function<bool(const runs::Run&)> filter_of(const ListOptions& options) {
  Strings states;
  for (const std::string& list : options.states)
    std::ranges::move(split(lower(list), ','), std::back_inserter(states));
  for (const std::string& state : states) {
    if (!has(store::state_names(), state))
      throw UsageError("there is no state '" + state + "'", "use " + join(store::state_names(), ", "));
  }
  const auto age = options.since ? parse_duration(*options.since) : std::optional(Duration::max());
  if (!age)
    throw UsageError("--since needs a duration, not '" + options.since.value_or("") + "'",
                     "write it like 12h or 2d");
  const double since = epoch_seconds() - std::chrono::duration<double>(*age).count();
  return [states, since](const runs::Run& run) {
    return (states.empty() || has(states, name_of(run.status.state))) && run.history.launch_time() >= since;
  };
}

// With `collapse`, the points of a sweep share a line. A label that two roots have gives way to the folder.
std::vector<view::ListEntry> entries_of(const std::vector<view::Summary>& runs, bool collapse) {
  std::vector<view::ListEntry> entries;
  std::map<std::string, int> uses;
  for (const view::Summary& run : runs) {
    const bool shares = collapse && run.run->folder.is_point();
    const auto sweep_of = [](const view::Summary& point) { return point.run->folder.dir.parent_path(); };
    if (shares && !entries.empty() && sweep_of(entries.back().runs.front()) == sweep_of(run)) {
      entries.back().runs = {entries.back().runs.data(), entries.back().runs.size() + 1};
    } else {
      entries.push_back({shares ? run.label.substr(0, run.label.rfind('/')) : run.label, {&run, 1}, shares});
      ++uses[entries.back().label];
    }
  }
  for (view::ListEntry& entry : entries) {
    const fs::path& dir = entry.runs.front().run->folder.dir;
    if (uses[entry.label] > 1) entry.label = entry.is_sweep ? dir.parent_path() : dir;
  }
  return entries;
}

int list_runs(const ListOptions& options, const Env& env) {
  const auto is_wanted = filter_of(options);
  const Targets targets = find_listed(options.names, env);
  const auto sweep = targets.size() == 1 && !options.names.empty() ? targets.front().sweep : std::nullopt;
  runs::Runs runs = runs::look_at(store::runs_of(targets), env,
                                  options.json ? store::Depth::kUsual : store::Depth::kLatest);
  const size_t found = runs.size();
  std::erase_if(runs, std::not_fn(is_wanted));
  if (runs.empty()) {
    note("{}", found == 0 ? "there are no runs yet; `run submit CONFIG` starts one" : "no run matches");
    return 0;
  }

  view::Interest interest{sweep ? sweep->keys : Strings(),
                          options.metric.empty() && sweep ? sweep->metric : options.metric, sweep.has_value(),
                          options.json};
  interest.keys.insert(interest.keys.end(), options.keys.begin(), options.keys.end());
  std::vector<view::Summary> summaries = view::summarise(runs, interest);
  const bool ranked = sweep || !options.metric.empty() || options.highest || options.lowest;
  const std::string own_goal = sweep && interest.metric == sweep->metric ? sweep->goal : "auto";
  const std::string goal = options.highest ? "max" : options.lowest ? "min" : own_goal;
  const view::Ranking ranking = ranked ? view::rank(summaries, interest.metric, goal) : view::Ranking{"loss"};
  if (!options.metric.empty() && !summaries.front().metric(options.metric))
    warn("none of these runs has logged {}; `run status` shows what one has", options.metric);

  for (const std::string& key : options.keys) {
    if (std::ranges::all_of(summaries,
                            [&](const view::Summary& run) { return run.params.at(key).is_null(); }))
      warn("none of these runs sets {}", key);
  }

  std::vector<view::ListEntry> entries =
      entries_of(summaries, !ranked && !options.json && options.states.empty() && !options.since &&
                                interest.keys.empty());
  if (!ranked) std::ranges::stable_sort(entries, std::greater(), &view::ListEntry::launch_time);
  entries.resize(std::min(entries.size(), options.limit));
  Strings lines;
  if (options.json) {
    for (const view::ListEntry& entry : entries)
      lines.push_back(to_line(view::summary_json(entry.runs.front())));
  } else {
    lines = view::render_list(entries, ranking.metric, interest.keys, view::Style::of(STDOUT_FILENO, env));
  }
  write_stdout(join(lines, "\n") + "\n");
  return 0;
}

}  // namespace

Subcommand add_ls(CLI::App& app) {
  const auto options = std::make_shared<ListOptions>();
  CLI::App* parser = app.add_subcommand("ls", "List runs, newest first, or rank them by a metric");
  parser
      ->add_option("names", options->names,
                   "Only these: a name, a pattern like 'gpt*', a sweep, a run, or a run root")
      ->type_name("RUN");
  parser->add_option("--state", options->states, "Only those in this state; several with commas")
      ->type_name("STATE")
      ->allow_extra_args(false);
  parser->add_option("--since", options->since, "Only those started within this time, such as 2d")
      ->type_name("DURATION");
  parser->add_option("--by", options->metric, "Rank by the latest value of this metric")->type_name("METRIC");
  auto* highest = parser->add_flag("--max", options->highest,
                                   "The highest is best, as it is anyway for a name with acc in it");
  parser->add_flag("--min", options->lowest, "The lowest is best")->excludes(highest);
  parser->add_option("--show", options->keys, "Add a column for this config key")
      ->type_name("KEY")
      ->allow_extra_args(false);
  parser->add_option("-n,--limit", options->limit, "Only the first so many")
      ->type_name("N")
      ->check(at_least(1));
  parser->add_flag("--json", options->json, "Print a line of JSON for each run");
  add_examples(*parser, {"run ls --state running,pending", "run ls gpt/sweep_2",
                         "run ls gpt --by val_loss --show optimizer.lr -n 5"});
  return {parser,
          [options](const submit::Invocation& invocation) { return list_runs(*options, invocation.env); }};
}

}  // namespace run::cli
