#pragma once

#include <optional>
#include <string>

#include "base/env.hpp"
#include "base/text.hpp"
#include "protocol/auth.hpp"

namespace run::protocol {

// A supervisor gives its workers the text of config.toml in this variable, so that they do not all read the
// file.
constexpr const char* kConfigVariable = "RUN_FROZEN_CONFIG";
// The id of the supervised run.
constexpr const char* kRunIdVariable = "RUN_SUPERVISED_ID";

// Where a coordinator finds its supervisor, which passes this on in the workers' environment.
struct SupervisorAddress {
  static constexpr const char* kVariable = "RUN_SUPERVISOR";

  std::string host;
  int port = 0;
  std::string secret;  // the same for all attempts of an allocation

  std::string value() const { return std::to_string(port) + ":" + secret; }
  Credentials credentials(int first_attempt) const {
    return {secret, "supervisor " + std::to_string(first_attempt)};
  }

  // The supervisor is wherever srun was started.
  static std::optional<SupervisorAddress> from(const Env& env, bool in_step) {
    const Strings parts = split(lookup(env, kVariable).value_or(""), ':');
    const auto port = parse_count(parts.front());
    const auto host = in_step ? lookup(env, "SLURM_LAUNCH_NODE_IPADDR") : "127.0.0.1";
    if (parts.size() != 2 || !port || !host) return std::nullopt;
    return SupervisorAddress{*host, static_cast<int>(*port), parts.back()};
  }
};

}  // namespace run::protocol
