#include "diagnose/collectives.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <ranges>

#include "base/text.hpp"

namespace run::diagnose {

using protocol::CollectivePosition;

std::string name_ranks(const std::vector<int>& ranks) {
  constexpr size_t kShown = 12;
  return (ranks.size() == 1 ? "rank " : "ranks ") + abridge(as_ranges({ranks.begin(), ranks.end()}), kShown);
}

std::string PendingCollective::describe() const {
  const auto have = [](const std::vector<int>& ranks) {
    return name_ranks(ranks) + (ranks.size() == 1 ? " has" : " have");
  };
  std::string text =
      fmt::format("{} wait{} in {}", name_ranks(waiting), waiting.size() == 1 ? "s" : "", name);
  if (!absent.empty()) text += fmt::format(", which {} not joined", have(absent));
  if (!mismatched.empty()) text += fmt::format(", but {} made another call in its place", have(mismatched));
  return absent.empty() && mismatched.empty() ? text + ", which all of its ranks have joined" : text;
}

std::optional<PendingCollective> find_pending_collective(
    const std::map<int, std::vector<CollectivePosition>>& ranks) {
  std::map<std::tuple<std::string, int64_t, std::string>, std::vector<int>> waiting;
  for (const auto& [rank, positions] : ranks) {
    for (const CollectivePosition& one : positions) {
      if (one.is_pending) waiting[{one.group, one.number, one.name}].push_back(rank);
    }
  }
  if (waiting.empty()) return std::nullopt;
  const auto& [key, inside] =
      *std::ranges::max_element(waiting, {}, [](const auto& one) { return one.second.size(); });
  const auto& [group, number, name] = key;
  PendingCollective found{
      fmt::format("{} #{}{}", split(name, ':').back(), number, group.empty() ? "" : " of group " + group),
      inside};
  for (const auto& [rank, positions] : ranks) {
    const auto own = std::ranges::find(positions, group, &CollectivePosition::group);
    if (own == positions.end() ? group.empty() : own->number < number && !own->is_pending) {
      found.absent.push_back(rank);
    } else if (own != positions.end() && own->number == number && own->name != name) {
      found.mismatched.push_back(rank);
    }
  }
  return found;
}

}  // namespace run::diagnose
