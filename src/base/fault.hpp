#pragma once

#include <optional>
#include <string>

#include "base/json.hpp"

namespace run {

// Why an attempt ended early. Workers send it to the lead, which stores the first.
struct Fault {
  std::string cause;  // exit, signal, setup, arrival, node_lost, interrupted
  std::optional<int> rank;
  std::string host;
  std::string detail;    // a whole sentence: "rank 2 on gpu02 exited with status 1"
  std::string hint;      // may be empty
  std::string log_tail;  // the last lines that the rank wrote
  std::string log;       // the file in logs/ that they are from

  static constexpr const char* kInterrupted = "interrupted";

  bool operator==(const Fault&) const = default;
};

inline void to_json(Json& json, const Fault& fault) {
  json = {{"cause", fault.cause},   {"rank", or_null(fault.rank)}, {"host", fault.host},
          {"detail", fault.detail}, {"hint", fault.hint},          {"log_tail", fault.log_tail},
          {"log", fault.log}};
}

inline void from_json(const Json& json, Fault& fault) {
  fault = {json.at("cause"),       find_field<int>(json, "rank"), json.at("host"),      json.at("detail"),
           json.value("hint", ""), json.value("log_tail", ""),    json.value("log", "")};
}

}  // namespace run
