#include "config/sweep.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "config/keys.hpp"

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

void check_swept(const std::string& name, const Origin& origin) {
  if (find_key(name, false) == nullptr || name.starts_with(kSweepTable)) {
    reject_at(origin, "[sweep] names the unknown key " + name,
              contains(name, ".")
                  ? suggest_key(name)
                  : fmt::format(
                        "give the whole key, like \"params.{}\"; [sweep] itself has metric, goal and points",
                        name));
  }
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
      reject_at(axis.origin, name + " is both in the grid and in sweep.points", "keep one of the two");
    for (const Json& value : axis.value) product.emplace_back(point)[name] = {value, axis.origin};
  }
  return product;
}

}  // namespace

std::vector<Settings> take_points(Settings& settings) {
  if (auto list = settings.extract("sweep"))
    settings.try_emplace("sweep.points", list.mapped());  // [[sweep]]
  Settings sweep;
  for (auto entry = settings.begin(); entry != settings.end();) {
    const bool ours =
        entry->first.starts_with(kSweepTable) && !has({"sweep.metric", "sweep.goal"}, entry->first);
    if (ours && !plain_text(entry->second.value).empty())
      sweep.emplace(entry->first.substr(kSweepTable.size()), entry->second);
    entry = ours ? settings.erase(entry) : std::next(entry);
  }
  const auto is_set_by_argument = [&](const auto& entry) {
    const auto found = settings.find(entry.first);
    return found != settings.end() && found->second.origin.is_argument() &&
           !entry.second.origin.is_argument();
  };
  std::vector<Settings> points(1);
  if (const auto list = sweep.extract("points")) {
    points = listed_points(list.mapped());
    check_count(points.size(), list.mapped().origin);
  }
  for (Settings& point : points) {
    for (const auto& [name, setting] : point) check_swept(name, setting.origin);
    std::erase_if(point, is_set_by_argument);
  }
  std::erase_if(sweep, is_set_by_argument);
  for (const auto& [name, axis] : sweep) points = multiply(points, name, axis);
  if (std::ranges::all_of(points, &Settings::empty)) points.clear();
  return points;
}

}  // namespace run::config
