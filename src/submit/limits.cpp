// Compares a job with what the accounting database allows its user.

#include <fmt/format.h>

#include "submit/fit.hpp"

namespace run::submit {
namespace {

Findings find_excess(const config::Config& config, const slurm::Limits& limits) {
  Findings findings;
  const Duration time = config.limit("resources.time").value_or(Duration::max());
  if (config.has("resources.time") && limits.time && time > *limits.time) {
    findings.push_back({"limits", Severity::kWarning,
                        fmt::format("{} asked for, but your QOS or account allows {}",
                                    config.text("resources.time"), format_duration(*limits.time)),
                        lower_time_to(*limits.time)});
  }
  const int64_t nodes = config.integer("resources.nodes") + config.integer("resources.spare_nodes");
  const std::map<std::string, int64_t> asked{{"node", nodes},
                                             {"cpu", nodes * cpus_per_node(config)},
                                             {"gres/gpu", nodes * config.integer("resources.gpus_per_node")}};
  for (const auto& [resource, most] : limits.resources) {
    if (asked.at(resource) <= most) continue;
    findings.push_back({"limits", Severity::kWarning,
                        fmt::format("{} asked for, but your QOS or account allows {}",
                                    count_of(asked.at(resource), slurm::noun_of(resource)), most),
                        "ask for less in [resources], or change slurm.qos"});
  }
  return findings;
}

}  // namespace

Findings check_limits(const config::Config& config, const std::string& partition,
                      const slurm::Accounting& accounting, const Env& env) {
  if (accounting.associations.empty()) return {};
  const std::string account = requested("account", config, env);
  const slurm::Association* association = accounting.find(account, partition);
  if (association == nullptr) {
    return {
        {"account", Severity::kWarning,
         fmt::format("you may not use {}{}",
                     account.empty() ? "your default account" : "the account " + account,
                     partition.empty() ? "" : " on " + partition),
         "check slurm.account and slurm.partition; your accounts are " + join(accounting.accounts(), ", ")}};
  }
  Findings findings{{"account", Severity::kOk, association->account}};
  std::string qos = lower(requested("qos", config, env));
  if (qos.empty() && !association->qos.empty()) qos = association->qos.front();
  if (has(association->qos, qos)) {
    findings.push_back({"QOS", Severity::kOk, qos + ": " + accounting.describe(*association, qos)});
  } else if (!qos.empty()) {
    findings.push_back({"QOS", Severity::kWarning,
                        fmt::format("the account {} has no QOS {} for you", association->account, qos),
                        "set slurm.qos to one of " + join(association->qos, ", ")});
  }
  std::ranges::move(find_excess(config, accounting.limits_of(*association, qos)),
                    std::back_inserter(findings));
  return findings;
}

}  // namespace run::submit
