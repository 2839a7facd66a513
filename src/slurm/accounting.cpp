#include "slurm/accounting.hpp"

#include <fmt/format.h>

#include <algorithm>

namespace run::slurm {
namespace {

// Keeps the lower limit of each resource. The list looks like "cpu=64,gres/gpu=8,mem=500G".
void add_resource_limits(const std::string& list, Limits& limits) {
  for (const std::string& item : split(list, ',')) {
    const Strings parts = split(item, '=');
    const auto most = parse_count(parts.back());
    if (!most || noun_of(parts.front()).empty()) continue;
    int64_t& limit = limits.resources.try_emplace(parts.front(), *most).first->second;
    limit = std::min(limit, *most);
  }
}

// Both of our formats begin with the same three columns.
Limits limits_in(const Strings& row) {
  Limits limits{parse_slurm_time(row[0]), parse_count(row[1])};
  add_resource_limits(row[2], limits);
  return limits;
}

std::vector<Strings> rows_of(const std::string& output, const char* format) {
  std::vector<Strings> rows;
  for (const std::string& line : split(output, '\n')) rows.push_back(split(line, '|'));
  std::erase_if(rows,
                [columns = split(format, ',').size()](const Strings& row) { return row.size() != columns; });
  return rows;
}

Strings qos_with_default_first(const std::string& list, const std::string& by_default) {
  Strings names = list.empty() ? Strings() : split(list, ',');
  const std::string first = by_default.empty() ? "normal" : by_default;
  std::ranges::stable_partition(names, [&](const std::string& name) { return name == first; });
  return names;
}

}  // namespace

std::string noun_of(const std::string& resource) {
  static const std::map<std::string, std::string> kNouns{
      {"node", "node"}, {"cpu", "CPU"}, {"gres/gpu", "GPU"}};
  return kNouns.contains(resource) ? kNouns.at(resource) : "";
}

std::string Limits::describe() const {
  Strings parts;
  if (time) parts.push_back(format_duration(*time));
  for (const auto& [name, most] : resources) parts.push_back(count_of(most, noun_of(name)));
  if (jobs) parts.push_back(count_of(*jobs, "job") + " in the queue");
  return parts.empty() ? "no limits" : "up to " + join(parts, ", ");
}

Strings Accounting::accounts() const {
  Strings names;
  for (const Association& one : associations) {
    if (!has(names, one.account)) names.push_back(one.account);
  }
  return names;
}

const Association* Accounting::find(const std::string& account, const std::string& partition) const {
  const Association* found = nullptr;
  for (const Association& one : associations) {
    if (one.account != (account.empty() ? associations.front().account : lower(account))) continue;
    if (one.partition == partition || (one.partition.empty() && found == nullptr)) found = &one;
  }
  return found;
}

Limits Accounting::limits_of(const Association& association, const std::string& qos_name) const {
  const auto found =
      qos.find(qos_name.empty() && !association.qos.empty() ? association.qos.front() : qos_name);
  if (found == qos.end()) return association.limits;
  Limits limits = found->second.limits;
  if (!limits.time) limits.time = association.limits.time;
  if (!limits.jobs) limits.jobs = association.limits.jobs;
  limits.resources.insert(association.limits.resources.begin(), association.limits.resources.end());
  return limits;
}

std::string Accounting::describe(const Association& association, const std::string& qos_name) const {
  std::string text = limits_of(association, qos_name).describe();
  const auto found = qos.find(qos_name);
  if (found == qos.end() || found->second.preempted_by.empty()) return text;
  const Duration grace = found->second.grace_time;
  return fmt::format("{}; preempted by {}, with {} grace time", text, abridge(found->second.preempted_by, 3),
                     grace > Duration::zero() ? format_duration(grace) + " of" : "no");
}

Accounting read_accounting(const std::string& associations, const std::string& qos,
                           const std::string& cluster) {
  Accounting accounting;
  std::string default_account;
  for (const Strings& row : rows_of(associations, kAssociationFormat)) {
    if (row[3] != cluster || row[5].empty()) continue;
    default_account = row[4];
    accounting.associations.push_back(
        {row[5], row[6], qos_with_default_first(row[8], row[7]), limits_in(row)});
  }
  std::ranges::stable_partition(accounting.associations,
                                [&](const Association& one) { return one.account == default_account; });
  for (const Strings& row : rows_of(qos, kQosFormat)) {
    Qos& one = accounting.qos[row[4]];
    one.limits = limits_in(row);
    add_resource_limits(row[3], one.limits);  // one job cannot have more than all of the user's jobs together
    one.grace_time = parse_duration(row[5]).value_or(Duration::zero());
    for (const std::string& victim : row[6].empty() ? Strings() : split(row[6], ','))
      accounting.qos[victim].preempted_by.push_back(row[4]);
  }
  return accounting;
}

}  // namespace run::slurm
