#include "base/fault.hpp"

#include <array>

namespace run {
namespace {

constexpr std::array kBlames{"none", "maybe", "node"};

}  // namespace

void to_json(Json& json, const Fault& fault) {
  json = {{"cause", fault.cause},
          {"rank", or_null(fault.rank)},
          {"host", fault.host},
          {"step", or_null(fault.step)},
          {"detail", fault.detail},
          {"hint", fault.hint},
          {"log_tail", fault.log_tail},
          {"log", fault.log},
          {"blame", kBlames.at(static_cast<size_t>(fault.blame))}};
}

void from_json(const Json& json, Fault& fault) {
  fault = {json.at("cause"),
           find_field<int>(json, "rank"),
           json.at("host"),
           json.at("detail"),
           json.value("hint", ""),
           json.value("log_tail", ""),
           json.value("log", ""),
           find_field<int64_t>(json, "step"),
           enum_named<Blame>(kBlames, json.value("blame", "")).value_or(Blame::kNone),
           json.value("time", 0.0)};
}

}  // namespace run
