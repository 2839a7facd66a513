#include "protocol/wire.hpp"

#include <fmt/format.h>

#include "base/error.hpp"
#include "base/random.hpp"
#include "base/text.hpp"

namespace run::protocol {
namespace {

constexpr size_t kLengthBytes = 4;
constexpr size_t kMacLength = 16;
constexpr std::string_view kDenied = "denied";

}  // namespace

Wire::Wire(Role role, Credentials credentials)
    : role_(role),
      credentials_(std::move(credentials)),
      state_(role == Role::kListener ? State::kProof : State::kGreeting),
      nonce_(random_hex(16)) {
  if (role_ == Role::kListener) put_frame(fmt::format("run {} {} {}", kVersion, nonce_, credentials_.scope));
}

std::optional<Message> Wire::next() {
  while (const auto frame = take_frame()) {
    if (state_ == State::kGreeting) {
      answer_greeting(*frame);
    } else if (state_ == State::kProof) {
      check_proof(*frame);
    } else {
      const std::string_view text = std::string_view(*frame).substr(std::min(kMacLength, frame->size()));
      if (!equal_secrets(frame->substr(0, kMacLength), sign(peer(), ++received_, text))) {
        throw Error("it sent a frame with a wrong signature");
      }
      return decode(text);
    }
  }
  return std::nullopt;
}

void Wire::send_encoded(std::string_view text) { put_frame(sign(role_, ++sent_, text).append(text)); }

std::optional<std::string> Wire::take_frame() {
  if (inbox_.size() < kLengthBytes) return std::nullopt;
  size_t length = 0;
  for (size_t i = 0; i < kLengthBytes; ++i) length = (length << 8) | static_cast<unsigned char>(inbox_[i]);
  if (!is_open() && length > kMaxGreetingBytes) throw Error("it does not speak run's protocol");
  if (length > kMaxFrameBytes) throw Error(fmt::format("it sent a frame of over {} bytes", kMaxFrameBytes));
  if (inbox_.size() < kLengthBytes + length) return std::nullopt;
  std::string frame = inbox_.substr(kLengthBytes, length);
  inbox_.erase(0, kLengthBytes + length);
  return frame;
}

void Wire::put_frame(std::string_view body) {
  for (int shift = 24; shift >= 0; shift -= 8) outbox_ += static_cast<char>((body.size() >> shift) & 0xff);
  outbox_ += body;
}

void Wire::answer_greeting(const std::string& frame) {
  const Strings words = split(frame, ' ');
  if (words.size() < 4 || words[0] != "run") throw Error("it does not speak run's protocol");
  if (words[1] != std::to_string(kVersion)) throw Error("it is another version of run");
  if (join({words.begin() + 3, words.end()}, " ") != credentials_.scope)
    throw Error("it belongs to another job or attempt");
  derive_session_key(words[2], nonce_);
  put_frame(nonce_ + " " + proof_of(role_));
  state_ = State::kProof;
}

void Wire::check_proof(const std::string& frame) {
  const Strings words = split(frame, ' ');
  if (words.size() != (role_ == Role::kListener ? 2 : 1)) throw Error("it does not speak run's protocol");
  if (role_ == Role::kListener) derive_session_key(nonce_, words.front());
  keys_differ_ = !equal_secrets(words.back(), proof_of(peer()));
  if (role_ == Role::kListener) put_frame(keys_differ_ ? std::string(kDenied) : proof_of(role_));
  if (keys_differ_) throw Error("it has another key");
  state_ = State::kOpen;
}

void Wire::derive_session_key(std::string_view listener_nonce, std::string_view dialer_nonce) {
  session_key_.emplace(hmac_bytes(credentials_.key, fmt::format("run {} {} {} {}", kVersion, listener_nonce,
                                                                dialer_nonce, credentials_.scope)));
}

std::string Wire::sign(Role sender, uint64_t number, std::string_view text) const {
  if (!session_key_) throw Error("it is not authenticated");
  return cmac(*session_key_, fmt::format("{}{} {}", sender == Role::kListener ? 'L' : 'W', number, text));
}

}  // namespace run::protocol
