#include "slurm/cluster.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace run::slurm {
namespace {

// sinfo writes "8+" where nodes differ.
int64_t leading_count(std::string_view text) {
  return parse_count(text.substr(0, text.find_first_not_of("0123456789"))).value_or(0);
}

// "gpu:a100:4(S:0,1),gpu:v100:2,mps:200"
std::map<std::string, int64_t> gpus_in(const std::string& gres) {
  std::map<std::string, int64_t> gpus;
  for (const std::string& item : split(gres, ',')) {
    const Strings parts = split(item.substr(0, item.find('(')), ':');
    if (parts.size() >= 2 && parts.front() == "gpu")
      gpus[parts.size() > 2 ? parts[1] : ""] += leading_count(parts.back());
  }
  return gpus;
}

}  // namespace

int64_t NodeKind::gpu_count(const std::optional<std::string>& type) const {
  int64_t total = 0;
  for (const auto& [name, number] : gpus) total += !type || lower(*type) == lower(name) ? number : 0;
  return total;
}

const NodeKind* Partition::gpu_kind(const std::optional<std::string>& type) const {
  const auto kind = std::ranges::find_if(kinds, [&](const NodeKind& one) { return one.gpu_count(type) > 0; });
  return kind != kinds.end() ? &*kind : nullptr;
}

std::string Partition::describe() const {
  Strings parts;
  for (const NodeKind& kind : kinds) {
    std::string text = fmt::format("{} with {}, {}G", count_of(kind.count, "node"),
                                   count_of(kind.cpus, "CPU"), kind.memory >> 30);
    for (const auto& [type, number] : kind.gpus)
      text += ", " + count_of(number, type.empty() ? "GPU" : type + " GPU");
    parts.push_back(text);
  }
  constexpr size_t kShown = 2;
  if (parts.size() > kShown) parts = {parts[0], parts[1], "and others"};
  parts.push_back(max_time ? "up to " + format_duration(*max_time) : "no time limit");
  if (!is_up) parts.emplace_back("not up");
  return join(parts, "; ");
}

std::vector<Strings> rows_in(const std::string& output, size_t count) {
  std::vector<Strings> rows;
  for (const std::string& line : split(output, '\n')) {
    Strings fields = split(line, '|');
    if (fields.size() <= count || !fields.front().empty()) continue;
    const auto last = fields.begin() + static_cast<ptrdiff_t>(count);
    rows.emplace_back(fields.begin() + 1, last).push_back(join({last, fields.end()}, "|"));
  }
  return rows;
}

std::vector<Partition> read_partitions(const std::string& sinfo) {
  std::vector<Partition> partitions;
  for (const Strings& row : rows_in(sinfo, 8)) {
    const bool is_default = row[0].ends_with('*');
    const std::string name = row[0].substr(0, row[0].size() - (is_default ? 1 : 0));
    auto partition = std::ranges::find(partitions, name, &Partition::name);
    if (partition == partitions.end()) {
      partition =
          partitions.insert(partition, {name, is_default, row[1] == "up", parse_slurm_time(row[2]),
                                        leading_count(row[3]), parse_count(split(row[3], '-').back())});
    }
    const NodeKind kind{leading_count(row[4]), leading_count(row[5]),
                        std::min<int64_t>(leading_count(row[6]), INT32_MAX) << 20, gpus_in(row[7])};
    if (kind.count > 0) partition->kinds.push_back(kind);
  }
  for (Partition& partition : partitions)
    std::ranges::stable_sort(partition.kinds, std::greater(), &NodeKind::count);
  return partitions;
}

std::string setting_in(const std::string& settings, std::string_view name) {
  for (const std::string_view line : split(settings, '\n')) {
    const size_t equals = line.find('=');
    if (equals != std::string_view::npos && lower(trim(line.substr(0, equals))) == lower(name))
      return std::string(trim(line.substr(equals + 1)));
  }
  return "";
}

int64_t read_array_limit(const std::string& settings) {
  constexpr int64_t kSlurmsDefault = 1001;
  int64_t limit = parse_count(setting_in(settings, "MaxArraySize")).value_or(kSlurmsDefault);
  for (const std::string& parameter : split(setting_in(settings, "SchedulerParameters"), ',')) {
    if (parameter.starts_with("max_array_tasks="))
      limit = std::min(limit, parse_count(split(parameter, '=').back()).value_or(limit));
  }
  return limit;
}

}  // namespace run::slurm
