#include "supervisor/lost_nodes.hpp"

#include <algorithm>

#include "diagnose/faults.hpp"

namespace run::supervisor {
namespace {

// Whether the node is the likely cause. That needs the same kind of failure on this node at least twice, at
// different training steps, and more often than on all other nodes together.
bool is_caused_by_node(const store::Attempt& attempt, const Fault& failure,
                       std::span<const store::Attempt> attempts) {
  int here = 1;
  int elsewhere = 0;
  for (const store::Attempt& other : attempts) {
    const Fault* earlier = other.failure();
    if (&other == &attempt || earlier == nullptr || !diagnose::are_of_one_kind(*earlier, failure)) continue;
    const bool at_same_step = failure.step && earlier->step == failure.step;
    if (earlier->host != failure.host) ++elsewhere;
    if (earlier->host == failure.host && earlier->blame != Blame::kNone && other.shares_allocation(attempt) &&
        !at_same_step)
      ++here;
  }
  return here >= 2 && here > elsewhere;
}

}  // namespace

BadNodes find_bad_nodes(std::span<const store::Attempt> attempts) {
  BadNodes bad;
  const auto add = [](Strings& hosts, const std::string& host) {
    if (!host.empty() && !has(hosts, host)) hosts.push_back(host);
  };
  constexpr size_t kRemembered = 32;  // attempts
  Strings failing;
  for (size_t i = 0; i < attempts.size(); ++i) {
    const store::Attempt& attempt = attempts[i];
    const Fault* failure = attempt.failure();
    if (failure == nullptr || !attempt.job_id || !attempt.shares_allocation(attempts.back())) continue;
    for (const std::string& host : attempt.lost) add(bad.lost, host);
    if (failure->blame == Blame::kNode)
      add(has({cause::kNodeLost, cause::kArrival}, failure->cause) ? bad.lost : failing, failure->host);
    if (failure->blame == Blame::kMaybe &&
        is_caused_by_node(attempt, *failure, attempts.first(i + 1).last(std::min(i + 1, kRemembered))))
      add(failing, failure->host);
  }
  bad.left_out = bad.lost;
  for (const std::string& host : failing) add(bad.left_out, host);
  return bad;
}

NodeChoice choose_nodes(const Strings& nodes, size_t needed, const BadNodes& bad, bool can_requeue,
                        bool can_replace) {
  Strings usable = nodes;
  std::erase_if(usable, [&](const std::string& host) { return has(bad.lost, host); });
  const auto failing = std::ranges::stable_partition(
      usable, [&](const std::string& host) { return !has(bad.left_out, host); });
  const bool has_enough_good_ones = usable.size() - failing.size() >= needed;
  if (!has_enough_good_ones && can_requeue && (can_replace || usable.size() < needed))
    return {NodeChoice::Kind::kRequeue};
  if (usable.size() < needed) return {NodeChoice::Kind::kGiveUp};
  // Good nodes, including spares, come first. A node that keeps failing is used only if there is no other.
  usable.resize(needed);
  return {NodeChoice::Kind::kStay, usable};
}

}  // namespace run::supervisor
