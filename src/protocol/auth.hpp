#pragma once

#include <string>
#include <string_view>

#include "base/env.hpp"

namespace run::protocol {

// What the two ends of a connection must have in common.
struct Credentials {
  std::string key;    // the user's secret
  std::string scope;  // names the job, job step and attempt; not secret
};

// RUN_KEY, or else the user's key file, which is created if need be.
std::string load_key(const Env& env);

// HMAC-SHA-256, in hex. The key must not be empty.
std::string hmac(std::string_view key, std::string_view message);

// Compares in constant time.
bool equal_secrets(std::string_view a, std::string_view b);

}  // namespace run::protocol
