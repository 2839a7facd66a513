#include "protocol/auth.hpp"

#include <fmt/format.h>
#include <psa/crypto.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <mutex>

#include "base/error.hpp"
#include "base/files.hpp"
#include "base/random.hpp"

namespace run::protocol {
namespace {

constexpr size_t kMinKeyLength = 16;
constexpr const char* kUseVariable =
    "set RUN_KEY to a secret of 16 or more characters, the same on all nodes";

void create_key_file(const fs::path& path) {
  try {
    fs::create_directories(path.parent_path());
    create_file(path, random_hex(32) + "\n", 0600);  // if another process is first, its key is used
  } catch (const std::exception& error) {
    throw UsageError("cannot create the key " + path.string() + ": " + error.what(), kUseVariable);
  }
}

std::string compute_mac(psa_key_type_t type, psa_algorithm_t algorithm, std::string_view key,
                        std::string_view message) {
  const auto bytes = [](std::string_view text) { return reinterpret_cast<const uint8_t*>(text.data()); };
  // Mbed TLS may be built without locks, and with room for only a few keys.
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);

  psa_key_attributes_t attributes = psa_key_attributes_init();
  psa_set_key_type(&attributes, type);
  psa_set_key_algorithm(&attributes, algorithm);
  psa_set_key_usage_flags(&attributes, PSA_KEY_USAGE_SIGN_MESSAGE);
  psa_key_id_t id = PSA_KEY_ID_NULL;
  std::array<uint8_t, PSA_MAC_MAX_SIZE> mac{};
  size_t length = 0;
  psa_status_t status = psa_crypto_init();
  if (status == PSA_SUCCESS) status = psa_import_key(&attributes, bytes(key), key.size(), &id);
  if (status == PSA_SUCCESS)
    status = psa_mac_compute(id, algorithm, bytes(message), message.size(), mac.data(), mac.size(), &length);
  psa_destroy_key(id);
  if (status != PSA_SUCCESS) throw Error(fmt::format("cannot sign a message: Mbed TLS says {}", status));
  return {reinterpret_cast<const char*>(mac.data()), length};
}

}  // namespace

std::string load_key(const Env& env) {
  if (const auto key = lookup(env, "RUN_KEY")) {
    if (key->size() < kMinKeyLength) throw UsageError("RUN_KEY is too short to be a secret", kUseVariable);
    return *key;
  }
  const auto dir = user_config_dir(env);
  if (!dir)
    throw UsageError("HOME is not set, so the workers have no key to authenticate each other", kUseVariable);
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

std::string hmac_bytes(std::string_view key, std::string_view message) {
  return compute_mac(PSA_KEY_TYPE_HMAC, PSA_ALG_HMAC(PSA_ALG_SHA_256), key, message);
}

std::string cmac(std::string_view key, std::string_view message) {
  return compute_mac(PSA_KEY_TYPE_AES, PSA_ALG_CMAC, key, message);
}

bool equal_secrets(std::string_view a, std::string_view b) {
  if (a.size() != b.size()) return false;
  volatile int difference = 0;
  for (size_t i = 0; i < a.size(); ++i) difference = difference | (a[i] ^ b[i]);
  return difference == 0;
}

}  // namespace run::protocol
