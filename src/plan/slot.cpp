#include "plan/slot.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "layout/devices.hpp"
#include "layout/hostlist.hpp"

namespace run::plan {

Slot Slot::from(const Env& env) {
  const Strings parts = split(lookup(env, kVariable).value_or(""), '/');
  if (parts.size() != 3) return {};
  const auto number = [](const std::string& text) {
    return static_cast<int>(std::min<int64_t>(parse_count(text).value_or(0), INT32_MAX));
  };
  return {number(parts[0]), std::max(1, number(parts[1])), parts[2]};
}

std::string Slot::value() const { return fmt::format("{}/{}/{}", index, count, nodes); }

Slot Slot::among(int index, int count, const Strings& allocation, size_t nodes_each) {
  const auto groups = static_cast<int>(allocation.size() / nodes_each);
  if (groups <= 1) return {index, count};
  const auto first = allocation.begin() + static_cast<ptrdiff_t>(nodes_each) * (index % groups);
  return {index / groups, (count + groups - 1) / groups,
          layout::compress_hosts({first, first + static_cast<ptrdiff_t>(nodes_each)})};
}

void Slot::put_own_gpus_first(Env& env, int ranks_per_node, int installed) const {
  const int visible = layout::visible_gpus(env).value_or(installed);
  const int each = std::max(ranks_per_node, visible / count);
  const int first = visible < 2 * each ? 0 : (index % (visible / each)) * each;
  if (first == 0) return;
  // AMD's two lists apply one after the other, so only one list is reordered.
  const char* name = env.contains("HIP_VISIBLE_DEVICES")    ? "HIP_VISIBLE_DEVICES"
                     : env.contains("CUDA_VISIBLE_DEVICES") ? "CUDA_VISIBLE_DEVICES"
                     : env.contains("ROCR_VISIBLE_DEVICES") ? "ROCR_VISIBLE_DEVICES"
                                                            : "CUDA_VISIBLE_DEVICES";
  Strings gpus = env.contains(name) ? split(env[name], ',') : Strings();
  while (std::ssize(gpus) < visible) gpus.push_back(std::to_string(gpus.size()));
  std::rotate(gpus.begin(), gpus.begin() + first, gpus.begin() + visible);
  env[name] = join(gpus, ",");
}

}  // namespace run::plan
