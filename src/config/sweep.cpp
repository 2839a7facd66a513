#include "config/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"
#include "base/random.hpp"
#include "config/draws.hpp"
#include "config/keys.hpp"
#include "config/values.hpp"

namespace run::config {
namespace {

constexpr size_t kMaxPoints = 10'000;
constexpr std::string_view kSweepTable = "sweep.";

void add_point_values(Settings& point, const std::string& prefix, const Json& table, const Origin& origin) {
  for (const auto& item : table.items()) {
    if (item.value().is_object()) {
      add_point_values(point, prefix + item.key() + ".", item.value(), origin);
    } else {
      point[prefix + item.key()] = {item.value(), origin};
    }
  }
}

std::vector<Settings> listed_points(const Setting& list) {
  const auto is_table = [](const Json& item) { return item.is_object(); };
  if (!list.value.is_array() || list.value.empty() || !std::ranges::all_of(list.value, is_table)) {
    reject_at(list.origin, "sweep.points must be a list of tables",
              R"(write it like [{"optimizer.lr" = 1e-3, "train.seed" = 1}, {"optimizer.lr" = 3e-4}])");
  }
  std::vector<Settings> points;
  for (const Json& table : list.value) add_point_values(points.emplace_back(), "", table, list.origin);
  return points;
}

void check_count(size_t count, const Origin& origin) {
  if (count > kMaxPoints)
    reject_at(origin, fmt::format("the sweep has over {} points", kMaxPoints),
              "split it, or use fewer values");
}

// The keys of [sweep] itself, without the table's name.
Strings own_names() {
  Strings names;
  for (const Key& key : keys()) {
    if (key.name.starts_with(kSweepTable) && !key.name.ends_with('*'))
      names.emplace_back(key.name.substr(kSweepTable.size()));
  }
  return names;
}

std::string hint_for_unknown(const std::string& name) {
  if (name.starts_with("early_stop"))
    return "write it like early_stop = { first_step = 100, keep_one_in = 3 }";
  if (!contains(name, ".")) {
    return fmt::format("give the whole key, like \"params.{}\"; [sweep] itself has {}", name,
                       join(own_names(), ", "));
  }
  const size_t dot = name.rfind('.');
  if (find_key(name.substr(0, dot), false) == nullptr) return suggest_key(name);
  return is_distribution(name.substr(dot + 1)) ? "set sweep.samples to the number of draws"
                                               : kDistributionsHint;
}

void check_swept(const std::string& name, const Origin& origin) {
  if (find_key(name, false) == nullptr || name.starts_with(kSweepTable))
    reject_at(origin, "[sweep] names the unknown key " + name, hint_for_unknown(name));
  if (has({"run.name", "run.root", "slurm.max_parallel"}, name))
    reject_at(origin, name + " cannot be swept, since all points share it", "set it outside [sweep]");
}

std::vector<Settings> multiply(const std::vector<Settings>& points, const std::string& name,
                               const Setting& axis) {
  check_swept(name, axis.origin);
  if (!axis.value.is_array() || axis.value.empty())
    reject_at(axis.origin, "[sweep] needs a list of values for " + name,
              "write it in brackets, like [1e-3, 3e-4]");
  check_count(points.size() * axis.value.size(), axis.origin);
  std::vector<Settings> product;
  for (const Settings& point : points) {
    if (point.contains(name))
      reject_at(axis.origin, name + " is both in the grid and in sweep.points or the draws",
                "keep one of the two");
    for (const Json& value : axis.value) product.emplace_back(point)[name] = {value, axis.origin};
  }
  return product;
}

// Removes [sweep] from the settings, and returns its entries without the table's name. An argument may give a
// whole table as one value, which becomes an entry for each of its keys, as it does in a file.
Settings take_table(Settings& settings) {
  if (auto list = settings.extract("sweep"))
    settings.try_emplace("sweep.points", list.mapped());  // [[sweep]]
  Settings table;
  for (auto entry = settings.lower_bound(kSweepTable);
       entry != settings.end() && entry->first.starts_with(kSweepTable); entry = settings.erase(entry)) {
    const std::string name = entry->first.substr(kSweepTable.size());
    const auto& [value, origin, replaces] = entry->second;
    if (value.is_object() && name != "points") {
      add_point_values(table, name + ".", value, origin);
    } else if (!plain_text(value).empty() && !(name == "early_stop" && value == false)) {
      table.emplace(name, entry->second);
    }
  }
  return table;
}

Json take_rules(Settings& table) {
  if (const auto factor = table.find("early_stop.keep_one_in");
      factor != table.end() && !table.contains("early_stop.first_step")) {
    reject_at(factor->second.origin, "sweep.early_stop needs first_step",
              "give the first step at which the metric tells a bad point from a good one");
  }
  Json rules = Json::object();
  for (const std::string& name : own_names()) {
    const std::string key = std::string(kSweepTable) + name;
    if (const auto entry = name == "points" ? Settings::node_type() : table.extract(name))
      rules[Json::json_pointer("/" + replace_all(name, ".", "/"))] =
          check_value(key, *find_key(key, false), entry.mapped(), {});
  }
  return rules;
}

// Without sweep.samples, params.x.choice is a key like any other, and its list is a grid.
std::vector<Distribution> take_distributions(Settings& table, Sweep& sweep) {
  std::vector<Distribution> distributions;
  for (const auto& [name, setting] : Settings(table)) {
    const size_t dot = name.rfind('.');
    if (dot == std::string::npos) continue;
    if (const std::string kind = name.substr(dot + 1); !is_distribution(kind)) {
      if (sweep.rules.contains("samples") && name.find('.') != dot && is_meant_as_distribution(kind))
        reject_at(setting.origin, fmt::format("{} cannot be drawn with '{}'", name.substr(0, dot), kind),
                  kDistributionsHint);
      continue;
    }
    if (!sweep.rules.contains("samples")) {
      sweep.warnings.push_back(
          fmt::format("the sweep is a grid over the key {}; to draw {} at random, set sweep.samples", name,
                      name.substr(0, dot)));
      continue;
    }
    check_swept(name.substr(0, dot), setting.origin);
    distributions.emplace_back(name.substr(0, dot), name.substr(dot + 1), setting);
    table.erase(name);
  }
  if (distributions.empty() && sweep.rules.contains("samples"))
    sweep.warnings.emplace_back(
        "sweep.samples does nothing, since no key has a distribution such as { uniform = [0, 1] }");
  return distributions;
}

std::vector<Settings> with_draws(const std::vector<Settings>& points,
                                 const std::vector<Distribution>& distributions, Sweep& sweep) {
  const int64_t seed =
      sweep.rules.value("seed", sweep.draws.seed.value_or(static_cast<int64_t>(random_fraction() * 0x1p31)));
  const int64_t first = sweep.draws.count;
  const int64_t samples = sweep.rules.at("samples");
  sweep.draws = {seed, first + samples};
  check_count(points.size() * static_cast<size_t>(samples), distributions.front().origin());
  std::vector<Settings> product;
  for (int64_t number = first; number < sweep.draws.count; ++number) {
    for (Settings point : points) {
      for (const Distribution& distribution : distributions) {
        const auto [entry, is_new] = point.emplace(distribution.key(), distribution.draw(seed, number));
        if (!is_new) reject_at(entry->second.origin, entry->first + " is swept twice", "keep one of the two");
      }
      product.push_back(std::move(point));
    }
  }
  return product;
}

}  // namespace

std::vector<Settings> take_points(Settings& settings, Sweep& sweep) {
  Settings table = take_table(settings);
  sweep.rules = take_rules(table);
  const auto is_set_by_argument = [&](const std::string& name, const Origin& swept_at) {
    const auto found = settings.find(name);
    return found != settings.end() && found->second.origin.is_argument() && !swept_at.is_argument();
  };
  const auto is_held_still = [&](const auto& entry) {
    return is_set_by_argument(entry.first, entry.second.origin);
  };
  std::vector<Settings> points(1);
  if (const auto list = table.extract("points")) {
    points = listed_points(list.mapped());
    check_count(points.size(), list.mapped().origin);
  }
  for (Settings& point : points) {
    for (const auto& [name, setting] : point) check_swept(name, setting.origin);
    std::erase_if(point, is_held_still);
  }
  std::vector<Distribution> distributions = take_distributions(table, sweep);
  std::erase_if(distributions,
                [&](const Distribution& one) { return is_set_by_argument(one.key(), one.origin()); });
  if (!distributions.empty()) points = with_draws(points, distributions, sweep);
  std::erase_if(table, is_held_still);
  for (const auto& [name, axis] : table) points = multiply(points, name, axis);
  if (std::ranges::all_of(points, &Settings::empty)) points.clear();
  return points;
}

void check_sweep(const Sweep& sweep) {
  const Config& first = sweep.points.front();
  const std::string averaged = sweep.rules.value("average_over", "");
  // An argument may hold that key still, which leaves groups of one.
  if (!averaged.empty() && !has(sweep.keys, averaged) && !first.is_written(averaged)) {
    throw UsageError(
        fmt::format("{}: sweep.average_over names {}, which is not swept", first.file(), averaged),
        "name one of " + join(sweep.keys, ", "));
  }
  if (sweep.rules.value("pack", 1) == 1) return;
  for (const Config& config : sweep.points) {
    if (config.integer("resources.nodes") + config.integer("resources.spare_nodes") > 1) {
      config.reject("resources.nodes", "sweep.pack is for points that need one node, and no spare",
                    "remove sweep.pack, or ask for one node");
    }
    if (config.has("launch.master_port") && !has(sweep.keys, "launch.master_port")) {
      config.reject("launch.master_port", "points that run side by side cannot have the same master port",
                    "remove launch.master_port, so that each gets a free one");
    }
  }
}

}  // namespace run::config
