#include "protocol/auth.hpp"

#include <fmt/format.h>
#include <psa/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/random.hpp"

namespace run::protocol {
namespace {

constexpr size_t kMinKeyLength = 16;
constexpr const char* kUseVariable =
    "set RUN_KEY to a secret of 16 or more characters, the same on all nodes";

class Sha256 {
 public:
  Sha256() {
    check(psa_crypto_init());
    check(psa_hash_setup(&state_, PSA_ALG_SHA_256));
  }
  Sha256(const Sha256& other) { check(psa_hash_clone(&other.state_, &state_)); }
  Sha256& operator=(const Sha256&) = delete;
  ~Sha256() { psa_hash_abort(&state_); }

  void add(std::string_view bytes) {
    check(psa_hash_update(&state_, reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size()));
  }

  // The hash of all that was added and then these, which leaves this one as it is.
  std::string finish_with(std::string_view bytes) const {
    Sha256 copy(*this);
    copy.add(bytes);
    std::string hash(PSA_HASH_LENGTH(PSA_ALG_SHA_256), '\0');
    size_t length = 0;
    check(psa_hash_finish(&copy.state_, reinterpret_cast<uint8_t*>(hash.data()), hash.size(), &length));
    return hash;
  }

 private:
  static void check(psa_status_t status) {
    if (status != PSA_SUCCESS) throw Error(fmt::format("cannot compute a hash: Mbed TLS says {}", status));
  }

  psa_hash_operation_t state_ = psa_hash_operation_init();
};

void create_key_file(const fs::path& path) {
  try {
    fs::create_directories(path.parent_path());
    create_file(path, random_hex(32) + "\n", 0600);  // if another process wins, its key serves
  } catch (const std::exception& error) {
    throw UsageError("cannot create the key " + path.string() + ": " + error.what(), kUseVariable);
  }
}

}  // namespace

std::string load_key(const Env& env) {
  if (const auto key = lookup(env, "RUN_KEY")) {
    if (key->size() < kMinKeyLength) throw UsageError("RUN_KEY is too short to be a secret", kUseVariable);
    return *key;
  }
  const auto dir = user_config_dir(env);
  if (!dir)
    throw UsageError("HOME is not set, so the workers have no key to know each other by", kUseVariable);
  const fs::path path = *dir / "key";
  if (!is_file(path)) create_key_file(path);
  struct stat info{};
  if (stat(path.c_str(), &info) != 0) throw_errno("cannot examine " + path.string());
  if ((info.st_mode & (S_IRWXG | S_IRWXO)) != 0) {
    throw UsageError("other users can open the key " + path.string(),
                     "delete it to get a new one, or: chmod 600 " + shell_quote(path.string()));
  }
  std::string key(trim(read_file(path, 4096)));
  if (key.size() < kMinKeyLength)
    throw UsageError("the key " + path.string() + " is too short", "delete it to get a new one");
  return key;
}

// SHA-256, begun on the padded key in the two ways of RFC 2104.
struct Signer::Hashes {
  Sha256 inner;
  Sha256 outer;
};

Signer::Signer(std::string_view key) {
  constexpr size_t kBlock = 64;
  std::string block = key.size() > kBlock ? Sha256().finish_with(key) : std::string(key);
  block.resize(kBlock);
  const auto masked = [&](char mask) {
    std::string bytes = block;
    for (char& byte : bytes) byte = static_cast<char>(byte ^ mask);
    return bytes;
  };
  const auto hashes = std::make_shared<Hashes>();
  hashes->inner.add(masked(0x36));
  hashes->outer.add(masked(0x5c));
  hashes_ = hashes;
}

std::string Signer::sign(std::string_view message) const {
  return to_hex(hashes_->outer.finish_with(hashes_->inner.finish_with(message)));
}

bool equal_secrets(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  volatile int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

}  // namespace run::protocol
