#include "submit/extend.hpp"

#include <set>

#include "base/error.hpp"
#include "base/log.hpp"
#include "base/parallel.hpp"
#include "config/keys.hpp"
#include "config/load.hpp"
#include "store/find.hpp"
#include "store/run_info.hpp"

namespace run::submit {
namespace {

// The settings that decide what a point computes. The others only say where and how it is run.
// A seed that is drawn at the submit differs in every point, so it is left out.
Json identity_of(const config::Config& config, const Strings& swept_keys, bool draws_seed) {
  Json values = Json::object();
  for (const auto& [key, setting] : config.settings()) {
    if (has(swept_keys, key) || key == "run.command" ||
        has({"params", "env", "train", "model", "data", "optimizer"}, config::table_of(key)))
      values[key] = setting.value;
  }
  if (draws_seed) values.erase("train.seed");
  return values;
}

std::string start_of(const std::optional<store::Parent>& parent) {
  return parent ? parent->run_id + "/" + parent->checkpoint : "";
}

void check_same_comparison(const Json& rules, const store::Sweep& existing) {
  store::Sweep changed = existing;
  changed.set_rules(rules);
  const bool is_same =
      changed.early_stop == existing.early_stop &&
      (!existing.early_stop || (changed.metric == existing.metric && changed.goal == existing.goal));
  if (is_same) return;
  throw UsageError("the config has another sweep.early_stop, metric or goal than " + existing.label() +
                       ", so the new points could not be compared with the old",
                   "use those of " + (existing.dir / store::kSweepFile).string() + ", or submit a new sweep");
}

}  // namespace

store::Sweep find_sweep_to_extend(const std::string& name, const Env& env) {
  const store::Target target = store::find_target(name, env);
  if (!target.sweep)
    throw UsageError(target.label() + " is not a sweep",
                     "give --extend a name like gpt/sweep_2; `run ls` lists them");
  store::check_owned({target.sweep->dir});
  return *target.sweep;
}

void keep_new_points(config::Sweep& wanted, const store::Sweep& existing, const std::optional<Fork>& fork,
                     const Env& env) {
  check_same_comparison(wanted.rules, existing);
  Strings keys = existing.keys;
  const auto add_key = [&](const std::string& key) {
    if (!has(keys, key)) keys.push_back(key);
  };
  std::ranges::for_each(wanted.keys, add_key);
  const bool draws_seed = wanted.points.front().find<int64_t>("train.seed") == config::kDrawSeed;
  const std::vector<store::RunFolder> folders = store::points_of(existing);
  std::vector<Json> old(folders.size());
  for_each_index(folders.size(), [&](size_t index) {
    old[index] = identity_of(config::load_frozen(folders[index].config(), {}, env), keys, draws_seed);
  });
  std::set<std::string> known;
  const std::string start = start_of(fork ? std::optional(fork->parent()) : std::nullopt);
  for (size_t i = 0; i < folders.size(); ++i) {
    if (start_of(store::read_info(folders[i]).parent) == start) known.insert(to_line(old[i]));
  }
  if (known.empty())
    warn("the new points start from another checkpoint than those of {}, and are ranked with them",
         existing.label());
  const auto skipped = std::erase_if(wanted.points, [&](const config::Config& config) {
    return known.contains(to_line(identity_of(config, keys, draws_seed)));
  });
  if (skipped > 0) note("{} already has {} of the config's points", existing.label(), skipped);
  if (!wanted.points.empty() && !old.empty()) {
    const Json first = identity_of(wanted.points.front(), keys, draws_seed);
    for (const auto& [one, other] :
         {std::tie(first, std::as_const(old.front())), std::tie(std::as_const(old.front()), first)}) {
      for (const auto& item : one.items()) {
        if (other.value(item.key(), Json()) != item.value()) add_key(item.key());
      }
    }
  }
  wanted.keys = keys;
  const fs::path parent = existing.dir.parent_path();
  for (config::Config& config : wanted.points)
    config =
        config::with_values(config, {{"run.name", parent.filename()}, {"run.root", parent.parent_path()}});
}

}  // namespace run::submit
