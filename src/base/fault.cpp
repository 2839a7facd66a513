#include "base/fault.hpp"

#include <array>

namespace run {
namespace {

constexpr std::array kBlames{"none", "maybe", "node"};
constexpr std::array kSymptoms{"none", "known_cause", "peer_closed", "collective_timeout"};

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
  if (const Evidence& evidence = fault.evidence; evidence != Evidence{}) {
    json["evidence"] = {{"status", evidence.status},
                        {"signal", evidence.signal},
                        {"exception", evidence.exception},
                        {"symptom", kSymptoms.at(static_cast<size_t>(evidence.symptom))}};
  }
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
  if (const auto evidence = json.find("evidence"); evidence != json.end()) {
    fault.evidence = {evidence->at("status"), evidence->at("signal"), evidence->at("exception"),
                      enum_named<Symptom>(kSymptoms, evidence->at("symptom")).value_or(Symptom::kNone)};
  }
}

}  // namespace run
