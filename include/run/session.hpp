#pragma once

#include <c10/core/Device.h>

#include <chrono>
#include <concepts>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "run/group.hpp"

namespace run {

namespace config {
class Config;
}

template <typename T>
concept Setting =
    std::same_as<T, bool> || std::same_as<T, int> || std::same_as<T, int64_t> || std::same_as<T, double> ||
    std::same_as<T, std::string> || std::same_as<T, std::vector<int64_t>> ||
    std::same_as<T, std::vector<double>> || std::same_as<T, std::vector<std::string>>;

// The run's settings, by dotted key.
class Config {
 public:
  explicit Config(const config::Config& settings);

  bool has(std::string_view key) const;

  // Rejects a key that is unset or has another type.
  template <Setting T>
  T get(std::string_view key) const;

  template <Setting T>
  T get(std::string_view key, T fallback) const {
    return has(key) ? get<T>(key) : std::move(fallback);
  }

  // Ends the run with an error that points at the line of the key.
  [[noreturn]] void reject(std::string_view key, const std::string& problem, const std::string& hint) const;

  // Warns about the keys in [model] that nothing has read. A trainer calls it when it starts.
  void check_model_keys() const;

 private:
  struct Asked;
  const config::Config* settings_;
  std::shared_ptr<Asked> asked_;
};

using Metrics = std::map<std::string, double>;

// Which ranks a call takes effect on.
enum class On : uint8_t { kMainRank, kEveryRank };

// One rank's part in a run: its place, device, process group and run folder. run::main makes it.
class Session {
 public:
  struct Impl;
  explicit Session(Impl& impl) : impl_(&impl) {}

  const Config& config() const;
  const Group& world() const;
  const Group& node() const;  // the ranks on this machine, which must all call it
  c10::Device device() const;
  const std::filesystem::path& run_dir() const;

  int rank() const { return world().rank(); }
  int world_size() const { return world().size(); }
  int local_rank() const;
  bool is_main() const { return rank() == 0; }

  bool is_local_main() const { return local_rank() == 0; }

  // Every rank's generators start from this seed, so that all ranks build the same model and data.
  int64_t seed() const;
  // Seeds this rank's generators with a stream of their own for that step. A trainer does so before each
  // step.
  void seed_rank(int64_t step = 0) const;

  // Writes a line to the rank's log.
  void print(std::string_view line, On on = On::kMainRank) const;

  // Adds the main rank's values to metrics.jsonl and TensorBoard.
  void log(int64_t step, const Metrics& metrics) const;

  // Calls `write` with a temporary path, and then moves that file to `name` in the run folder, so that no one
  // sees a partly written file.
  void save(const std::filesystem::path& name, const std::function<void(const std::filesystem::path&)>& write,
            On on = On::kMainRank) const;

  // Suspends hang detection while the result lives, for at most this long.
  [[nodiscard]] std::shared_ptr<void> busy(std::chrono::seconds at_most) const;

  Impl& impl() const { return *impl_; }  // for the library's own use

 private:
  Impl* impl_;
};

// Joins the other ranks, seeds the generators, calls `body`, and returns the status for main to return.
// If anything throws, it prints the error and ends the process at once, without waiting for other ranks.
// A process has one session: a second call is an error.
int main(int argc, char** argv, const std::function<void(Session&)>& body);

}  // namespace run
