#pragma once

#include <memory>
#include <string>
#include <string_view>

#include "base/env.hpp"

namespace run::protocol {

// What the two ends of a connection must have in common.
struct Credentials {
  std::string key;    // the user's secret
  std::string scope;  // names the job, step and attempt; not secret
};

// RUN_KEY, or else the user's key file, which is created if need be.
std::string load_key(const Env& env);

// HMAC-SHA-256, in hex. The key is hashed once, which is half the work for a short message.
class Signer {
 public:
  explicit Signer(std::string_view key);
  std::string sign(std::string_view message) const;

 private:
  struct Hashes;
  std::shared_ptr<const Hashes> hashes_;
};

inline std::string hmac(std::string_view key, std::string_view message) { return Signer(key).sign(message); }

// Takes the same time wherever the two differ.
bool equal_secrets(std::string_view a, std::string_view b);

}  // namespace run::protocol
