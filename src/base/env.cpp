#include "base/env.hpp"

#include <sched.h>
#include <unistd.h>

#include <array>

#include "base/error.hpp"

namespace run {
namespace {

std::optional<std::filesystem::path> user_dir(const Env& env, const char* variable, const char* in_home) {
  const auto named = lookup(env, variable);
  if (named && named->starts_with('/')) return std::filesystem::path(*named) / "run";
  if (const auto home = lookup(env, "HOME")) return std::filesystem::path(*home) / in_home / "run";
  return std::nullopt;
}

}  // namespace

Env current_env() {
  Env env;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const size_t equals = text.find('=');
    if (equals != std::string_view::npos) env.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  return env;
}

std::optional<std::string> lookup(const Env& env, std::string_view name) {
  const auto found = env.find(name);
  if (found == env.end() || found->second.empty()) return std::nullopt;
  return found->second;
}

std::optional<std::filesystem::path> user_config_dir(const Env& env) {
  return user_dir(env, "XDG_CONFIG_HOME", ".config");
}

std::optional<std::filesystem::path> user_state_dir(const Env& env) {
  return user_dir(env, "XDG_STATE_HOME", ".local/state");
}

std::string host_name() {
  std::array<char, 256> name{};
  if (gethostname(name.data(), name.size() - 1) != 0) throw_errno("cannot read the host name");
  return name.data();
}

int usable_cpus() {
  cpu_set_t set;
  if (sched_getaffinity(0, sizeof set, &set) == 0) return CPU_COUNT(&set);
  return static_cast<int>(sysconf(_SC_NPROCESSORS_ONLN));
}

}  // namespace run
