#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "protocol/auth.hpp"
#include "protocol/messages.hpp"

namespace run::protocol {

constexpr int kVersion = 11;
constexpr size_t kMaxGreetingBytes = 1024;  // the frame limit until the peer is authenticated
constexpr size_t kMaxFrameBytes = size_t{1} << 20;

enum class Role : uint8_t { kListener, kDialer };

// One end of a connection, as bytes in and bytes out. A frame is a 4-byte big-endian length and a body.
//
//   listener:  run VERSION NONCE SCOPE     The dialer sends nothing until it has got this greeting.
//   dialer:    NONCE PROOF
//   listener:  PROOF, or "denied"
//
// The session key is an HMAC of the scope and both nonces under the user's key. The proofs are CMACs under
// the session key. Every later frame carries a CMAC of its sender, number and message, so that none can be
// forged, replayed or reflected.
class Wire {
 public:
  Wire(Role role, Credentials credentials);

  void receive(std::string_view bytes) { inbox_ += bytes; }

  // Parses the received bytes up to the next message. Throws an Error that says what is wrong with the peer;
  // after that, only the outbox may be used.
  std::optional<Message> next();

  // Whether the peer is authenticated. `send` may be called only then.
  bool is_open() const { return state_ == State::kOpen; }
  // Whether the peer claims to belong to this attempt, but has a different key.
  bool keys_differ() const { return keys_differ_; }

  void send(const Message& message) { send_encoded(encode(message)); }
  void send_encoded(std::string_view text);

  // The bytes to write. The caller removes those that it has written.
  std::string& outbox() { return outbox_; }

 private:
  enum class State : uint8_t { kGreeting, kProof, kOpen };

  std::optional<std::string> take_frame();
  void put_frame(std::string_view body);
  void answer_greeting(const std::string& frame);
  void check_proof(const std::string& frame);
  void derive_session_key(std::string_view listener_nonce, std::string_view dialer_nonce);
  std::string sign(Role sender, uint64_t number, std::string_view text) const;
  std::string proof_of(Role sender) const { return to_hex(sign(sender, 0, "")); }
  Role peer() const { return role_ == Role::kListener ? Role::kDialer : Role::kListener; }

  Role role_;
  Credentials credentials_;
  State state_;
  std::string nonce_;
  std::optional<std::string> session_key_;
  uint64_t sent_ = 0;
  uint64_t received_ = 0;
  bool keys_differ_ = false;
  std::string inbox_;
  std::string outbox_;
};

}  // namespace run::protocol
