#include "layout/hostlist.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "base/error.hpp"

namespace run::layout {
namespace {

constexpr size_t kMaxNameLength = 255;
constexpr int64_t kMaxTasksPerNode = 65535;

[[noreturn]] void throw_too_many() {
  throw UsageError(fmt::format("it expands to more than {} hosts", kMaxHosts));
}

// Expands the ranges inside one pair of brackets. Each number is padded with zeros to the width of its
// range's first number.
Strings expand_ranges(std::string_view ranges) {
  Strings numbers;
  for (const std::string& range : split(ranges, ',')) {
    const Strings ends = split(range, '-');
    const auto low = parse_count(ends.front());
    const auto high = parse_count(ends.back());
    if (ends.size() > 2 || ends.front().size() > kMaxNameLength || !low || !high || *low > *high) {
      throw UsageError(fmt::format("'{}' is neither a number nor a rising range", range));
    }
    if (static_cast<size_t>(*high - *low) >= kMaxHosts - numbers.size()) throw_too_many();
    for (int64_t i = 0; i <= *high - *low; ++i)
      numbers.push_back(fmt::format("{:0{}}", *low + i, ends.front().size()));
  }
  return numbers;
}

// Appends the hosts of one pattern, such as "r[0-1]n[1-2]-ib".
void expand_pattern(std::string_view pattern, Strings& hosts) {
  Strings texts;  // the plain text before, between and after the brackets
  std::vector<Strings> brackets;
  size_t total = 1;
  size_t length = 0;
  while (true) {
    const size_t open = pattern.find('[');
    texts.emplace_back(pattern.substr(0, open));
    if (contains(texts.back(), "]")) throw UsageError("a ] has no [");
    length += texts.back().size();
    if (length > kMaxNameLength) throw UsageError("a name is too long");
    if (open == std::string_view::npos) break;
    const size_t close = pattern.find(']', open);
    if (close == std::string_view::npos) throw UsageError("a [ is not closed");
    brackets.push_back(expand_ranges(pattern.substr(open + 1, close - open - 1)));
    length += std::ranges::max(brackets.back(), {}, &std::string::size).size();
    total *= brackets.back().size();
    if (total > kMaxHosts) throw_too_many();
    pattern.remove_prefix(close + 1);
  }
  if (hosts.size() + total > kMaxHosts) throw_too_many();
  for (size_t index = 0; index < total; ++index) {
    // As in Slurm, the last bracket varies fastest, and then the others from left to right.
    const size_t last = brackets.empty() ? 1 : brackets.back().size();
    size_t rest = index / last;
    std::string host = texts.front();
    for (size_t i = 0; i < brackets.size(); ++i) {
      host += brackets[i][i + 1 == brackets.size() ? index % last : rest % brackets[i].size()] + texts[i + 1];
      rest /= brackets[i].size();
    }
    hosts.push_back(std::move(host));
  }
}

// The hosts that have the same name but for a rising number at its end, as gpu08, gpu09 and gpu10 have.
struct HostRange {
  std::string prefix;
  std::string first;  // empty for a host without such a number
  std::string last;

  static HostRange of(const std::string& host) {
    constexpr size_t kMostDigits = 9;
    const size_t at = host.find_last_not_of("0123456789") + 1;
    if (at == 0 || host.size() - at > kMostDigits) return {host};
    return {host.substr(0, at), host.substr(at), host.substr(at)};
  }
  bool shares_brackets_with(const HostRange& other) const {
    return prefix == other.prefix && !first.empty() && !other.first.empty();
  }
  bool is_continued_by(const HostRange& next) const {
    return shares_brackets_with(next) &&
           next.first == fmt::format("{:0{}}", parse_count(last).value_or(0) + 1, first.size());
  }
};

}  // namespace

std::string compress_hosts(const Strings& hosts) {
  std::vector<HostRange> ranges;
  for (const std::string& host : hosts) {
    const HostRange one = HostRange::of(host);
    if (ranges.empty() || !ranges.back().is_continued_by(one)) ranges.push_back(one);
    ranges.back().last = one.last;
  }
  Strings patterns;
  for (auto range = ranges.begin(); range != ranges.end();) {
    const HostRange& head = *range;
    Strings numbers;
    do {
      numbers.push_back(range->first + (range->last != range->first ? "-" + range->last : ""));
      ++range;
    } while (range != ranges.end() && head.shares_brackets_with(*range));
    const std::string list = join(numbers, ",");
    patterns.push_back(head.prefix + (list == head.first ? list : "[" + list + "]"));
  }
  return join(patterns, ",");
}

Strings expand_hosts(std::string_view list) {
  Strings hosts;
  size_t start = 0;
  bool in_brackets = false;
  for (size_t i = 0; i <= list.size(); ++i) {
    if (i < list.size()) {
      if (list[i] == '[' || list[i] == ']') in_brackets = list[i] == '[';
      if (in_brackets || !contains(", \t\n", list.substr(i, 1))) continue;
    }
    if (i > start) expand_pattern(list.substr(start, i - start), hosts);
    start = i + 1;
  }
  return hosts;
}

std::vector<int> expand_counts(std::string_view list) {
  std::vector<int> counts;
  for (const std::string& item : split(list, ',')) {
    const size_t mark = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const auto count = parse_count(item.substr(0, mark));
    const auto times =
        mark == std::string::npos ? 1 : parse_count(item.substr(mark + 2, item.size() - mark - 3));
    if (!count || *count > kMaxTasksPerNode || !times || *times == 0) {
      throw UsageError(fmt::format("'{}' is not a count like 2 or 2(x3)", item));
    }
    if (static_cast<size_t>(*times) > kMaxHosts - counts.size()) throw_too_many();
    counts.insert(counts.end(), static_cast<size_t>(*times), static_cast<int>(*count));
  }
  return counts;
}

}  // namespace run::layout
