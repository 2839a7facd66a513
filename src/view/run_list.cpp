#include "view/run_list.hpp"

#include <map>
#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "store/find.hpp"
#include "store/tags.hpp"
#include "view/leaderboard.hpp"
#include "view/listing.hpp"

namespace run::view {
namespace {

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
  std::set<std::string> tags;
  for (const std::string& list : options.tags)
    std::ranges::move(split(list, ','), std::inserter(tags, tags.end()));
  return [states, since, tags](const runs::Run& run) {
    return (states.empty() || has(states, name_of(run.status.state))) && run.history.launch_time() >= since &&
           (tags.empty() || std::ranges::includes(store::tags_of(run.folder), tags));
  };
}

// With `collapse`, the points of a sweep share a line. If two run roots have the same label, the folder is
// shown instead.
std::vector<ListEntry> entries_of(const std::vector<Summary>& runs, bool collapse) {
  std::vector<ListEntry> entries;
  std::map<std::string, int> uses;
  for (const Summary& run : runs) {
    const bool shares = collapse && run.run->folder.is_point();
    const auto sweep_of = [](const Summary& point) { return point.run->folder.dir.parent_path(); };
    if (shares && !entries.empty() && sweep_of(entries.back().runs.front()) == sweep_of(run)) {
      entries.back().runs = {entries.back().runs.data(), entries.back().runs.size() + 1};
    } else {
      entries.push_back({shares ? run.label.substr(0, run.label.rfind('/')) : run.label, {&run, 1}, shares});
      ++uses[entries.back().label];
    }
  }
  for (ListEntry& entry : entries) {
    const fs::path& dir = entry.runs.front().run->folder.dir;
    if (uses[entry.label] > 1) entry.label = entry.is_sweep ? dir.parent_path() : dir;
  }
  return entries;
}

void warn_about_empty_columns(const ListOptions& options, const std::vector<Summary>& ranked) {
  if (!options.metric.empty() && !ranked.front().metric(options.metric))
    warn("none of these runs has logged {}; `run status` shows what one has", options.metric);
  for (const std::string& key : options.keys) {
    if (std::ranges::all_of(ranked, [&](const Summary& run) { return run.params.at(key).is_null(); }))
      warn("none of these runs sets {}", key);
  }
}

}  // namespace

Strings list_runs(const ListOptions& options, const Style& style, const Env& env) {
  const auto is_wanted = filter_of(options);
  const std::vector<store::Target> targets = store::find_matching(options.names, env);
  const auto sweep = targets.size() == 1 && !options.names.empty() ? targets.front().sweep : std::nullopt;
  runs::Runs runs = runs::current_status(store::runs_of(targets), env,
                                         options.json ? store::Depth::kUsual : store::Depth::kLatest);
  const size_t found = runs.size();
  std::erase_if(runs, std::not_fn(is_wanted));
  if (runs.empty()) {
    note("{}", found == 0 ? "there are no runs yet; `run submit CONFIG` starts one" : "no run matches");
    return {};
  }

  SummaryOptions summary_options{sweep ? sweep->keys : Strings(),
                                 options.metric.empty() && sweep ? sweep->metric : options.metric,
                                 sweep.has_value(), options.json, options.size};
  summary_options.keys.insert(summary_options.keys.end(), options.keys.begin(), options.keys.end());
  std::vector<Summary> summaries = summarise(runs, summary_options);
  const bool ranked = sweep || !options.metric.empty() || options.highest || options.lowest || options.best;
  RankOptions rules = RankOptions::of(sweep.value_or(store::Sweep{}), options.metric);
  if (options.highest || options.lowest) rules.goal = options.highest ? "max" : "min";
  rules.by_best |= options.best;
  const Ranking ranking = ranked ? rank(summaries, rules) : Ranking{"loss"};
  warn_about_empty_columns(options, summaries);

  const bool names_point = std::ranges::any_of(
      targets, [](const store::Target& one) { return !one.sweep && one.runs.front().is_point(); });
  std::vector<ListEntry> entries =
      entries_of(summaries, !ranked && !names_point && !options.json && options.states.empty() &&
                                !options.since && options.tags.empty() && summary_options.keys.empty());
  if (!ranked) std::ranges::stable_sort(entries, std::greater(), &ListEntry::launch_time);
  entries.resize(std::min(entries.size(), options.limit));
  Strings lines;
  if (options.json) {
    for (const ListEntry& entry : entries) lines.push_back(to_line(summary_json(entry.runs.front())));
    return lines;
  }
  lines = render_list(entries, ranking.title(), summary_options.keys, style);
  if (sweep && entries.size() == found)
    std::ranges::move(render_findings(*sweep, summaries, ranking, style), std::back_inserter(lines));
  return lines;
}

}  // namespace run::view
