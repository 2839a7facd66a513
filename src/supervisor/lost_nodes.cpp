#include "supervisor/lost_nodes.hpp"

#include <algorithm>

#include "diagnose/faults.hpp"

namespace run::supervisor {
namespace {

// Whether the node is the likely cause of the last attempt's failure. That needs the same kind of failure on
// this node at least twice, at different training steps, and more often than on all other nodes together.
bool is_caused_by_node(const Fault& failure, std::span<const store::Attempt> attempts) {
  constexpr size_t kRemembered = 32;  // attempts
  const store::Attempt& attempt = attempts.back();
  int here = 1;
  int elsewhere = 0;
  for (const store::Attempt& other : attempts.last(std::min(attempts.size(), kRemembered))) {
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
  Strings failing;  // these answer, but ranks fail on them
  for (size_t i = 0; i < attempts.size(); ++i) {
    const store::Attempt& attempt = attempts[i];
    const Fault* failure = attempt.failure();
    if (failure == nullptr || !attempt.job_id || !attempt.shares_allocation(attempts.back())) continue;
    for (const std::string& host : attempt.lost) add(bad.lost, host);
    const bool is_certain = failure->blame == Blame::kNode;
    const bool is_likely =
        failure->blame == Blame::kMaybe && is_caused_by_node(*failure, attempts.first(i + 1));
    const bool was_silent = is_certain && has({cause::kNodeLost, cause::kArrival}, failure->cause);
    if (was_silent) add(bad.lost, failure->host);
    if (is_certain || is_likely) add(failing, failure->host);
    if (&attempt != &attempts.back()) continue;
    if (is_certain || is_likely) bad.evidence.push_back(*failure);
    for (const std::string& host : attempt.lost) {
      if (!std::ranges::count(bad.evidence, host, &Fault::host))
        bad.evidence.push_back(diagnose::loss_of_node(host, host + " was lost when " + failure->detail));
    }
  }
  bad.left_out = bad.lost;
  for (const std::string& host : failing) add(bad.left_out, host);
  return bad;
}

NodeChoice choose_nodes(const Strings& nodes, const plan::NodeCounts& counts, const BadNodes& bad,
                        bool can_requeue, bool can_replace) {
  Strings good;
  Strings failing;
  for (const std::string& host : nodes) {
    if (!has(bad.lost, host)) (has(bad.left_out, host) ? failing : good).push_back(host);
  }
  const size_t needed = std::max(counts.fitting(good.size()), counts.fewest());
  if (good.size() < needed) {
    const bool can_stay = good.size() + failing.size() >= needed;
    if (can_requeue && (can_replace || !can_stay)) return {NodeChoice::Kind::kRequeue};
    if (!can_stay) return {NodeChoice::Kind::kGiveUp};
    // The cluster has no better nodes, so those that keep failing are tried again.
    good.insert(good.end(), failing.begin(), failing.end());
  }
  good.resize(needed);
  return {NodeChoice::Kind::kStay, good};
}

}  // namespace run::supervisor
