#include "config/draws.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/random.hpp"
#include "config/keys.hpp"

namespace run::config {
namespace {

bool is_usable_bound(const Json& value) { return value.is_number() && std::abs(value.get<double>()) <= 1e15; }

bool is_whole(const Json& value) { return value.get<double>() == std::floor(value.get<double>()); }

// Six digits tell any two draws apart that training could, and are short enough to read and to type.
double to_six_digits(double value) { return std::strtod(fmt::format("{:.6g}", value).c_str(), nullptr); }

}  // namespace

bool is_distribution(std::string_view name) {
  return has({"uniform", "log_uniform", "int_uniform", "choice"}, name);
}

bool is_meant_as_distribution(std::string_view name) {
  return contains(lower(name), "uniform") || edit_distance(name, "choice") <= 1 ||
         has({"distribution", "normal", "randint", "categorical"}, name);
}

Distribution::Distribution(std::string key, std::string kind, Setting arguments)
    : key_(std::move(key)), kind_(std::move(kind)), arguments_(std::move(arguments)) {
  const Json& list = arguments_.value;
  const auto require = [&](bool holds, const char* what, const char* example) {
    if (holds) return;
    reject_at(arguments_.origin, fmt::format("{} for {} needs {}", kind_, key_, what),
              fmt::format("write it like {{ {} = {} }}", kind_, example));
  };
  if (kind_ == "choice") {
    require(list.is_array() && !list.empty(), "a list of values", "[16, 32, 64]");
    return;
  }
  require(list.is_array() && list.size() == 2 && std::ranges::all_of(list, is_usable_bound) &&
              list[0].get<double>() <= list[1].get<double>(),
          "its lowest and its highest value, in that order",
          kind_ == "log_uniform" ? "[1e-5, 1e-2]" : "[2, 8]");
  require(kind_ != "log_uniform" || list[0] > 0, "values above 0", "[1e-5, 1e-2]");
  require(kind_ != "int_uniform" || std::ranges::all_of(list, is_whole), "whole numbers", "[2, 8]");
}

Setting Distribution::draw(int64_t seed, int64_t number) const {
  uint64_t bits = mix(static_cast<uint64_t>(seed), static_cast<uint64_t>(number));
  for (const char letter : key_) bits = mix(bits, static_cast<unsigned char>(letter));
  const Json& list = arguments_.value;
  if (kind_ == "choice") return {list[bits % list.size()], arguments_.origin};
  const double low = list[0];
  const double high = list[1];
  if (kind_ == "int_uniform") {
    const auto above_low = static_cast<int64_t>(bits % static_cast<uint64_t>(high - low + 1));
    return {static_cast<int64_t>(low) + above_low, arguments_.origin};
  }
  const double fraction = static_cast<double>(bits >> 11) * 0x1p-53;
  const double value = kind_ == "uniform" ? std::lerp(low, high, fraction)
                                          : std::exp(std::lerp(std::log(low), std::log(high), fraction));
  const Key* key = find_key(key_, /*built_in_recipe=*/true);
  if (key != nullptr && key->type == Type::kInteger) return {std::llround(value), arguments_.origin};
  return {std::clamp(to_six_digits(value), low, high), arguments_.origin};
}

}  // namespace run::config
