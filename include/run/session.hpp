#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <concepts>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>

#include "run/group.hpp"

namespace run {

namespace config {
class Config;
}

template <typename T>
concept Setting = std::same_as<T, bool> || std::same_as<T, int> || std::same_as<T, int64_t> ||
                  std::same_as<T, double> || std::same_as<T, std::string>;

// The run's settings, by dotted key.
class Config {
 public:
  explicit Config(const config::Config& settings) : settings_(&settings) {}

  bool has(std::string_view key) const;

  // A key that is unset or of another type is rejected.
  template <Setting T>
  T get(std::string_view key) const;

  template <Setting T>
  T get(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }

  // Ends the run with an error that points at the line of the key.
  [[noreturn]] void reject(std::string_view key, const std::string& problem, const std::string& hint) const;

 private:
  const config::Config* settings_;
};

// One rank's part in a run: its place, device, process group and run folder. run::main makes it.
class Session {
 public:
  struct Impl;
  explicit Session(Impl& impl) : impl_(&impl) {}

  const Config& config() const;
  const Group& world() const;
  c10::Device device() const;
  const std::filesystem::path& run_dir() const;

  int rank() const { return world().rank(); }
  int world_size() const { return world().size(); }
  int local_rank() const;
  bool is_main() const { return rank() == 0; }

  // Writes a line to the log, on the main rank only.
  void print(std::string_view line) const;

  // While the result lives, and for up to this long, a stretch without steps is no hang.
  [[nodiscard]] std::shared_ptr<void> busy(std::chrono::seconds at_most) const;

  Impl& impl() const { return *impl_; }  // for the library's own use

 private:
  Impl* impl_;
};

// Joins the other ranks, seeds the generators, calls `body`, and returns the status for main to return.
// If anything throws, it prints the error and ends the process at once, without waiting for other ranks.
int main(int argc, char** argv, const std::function<void(Session&)>& body);

}  // namespace run
