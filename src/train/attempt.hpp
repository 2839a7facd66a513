#pragma once

#include <optional>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "run/group.hpp"
#include "store/events.hpp"

namespace run::train {

// What the program was asked to run. Under a worker that is the worker's run, and otherwise the config or run
// folder in its arguments.
struct Request {
  config::Config config;
  std::optional<store::RunFolder> folder;
  bool under_worker = false;
};

// Throws a UsageError for anything that the ranks at `place` could not run.
Request read_request(const Strings& argv, const layout::Layout& place, const Env& env);

// The run and attempt that a session writes to. Where no worker has done so, rank 0 makes the folder,
// records the attempt, and tells the other ranks.
class Attempt {
 public:
  // The store of torchrun outlives its restarts, so they continue in the same run folder.
  Attempt(const Request& request, const Strings& argv, const layout::Layout& place, const Group& world,
          c10d::Store* lasting, const Env& env);

  const store::RunFolder& folder() const { return folder_; }
  int number() const { return number_; }
  int64_t seed() const { return seed_; }  // the drawn seed, if the config asks for a random one

  void end(store::Outcome outcome, const std::string& detail);

 private:
  void begin(const Request& request, const Strings& argv, const layout::Layout& place, c10d::Store* lasting,
             const Env& env);

  store::RunFolder folder_;
  int number_ = 0;
  int64_t seed_;
  std::optional<store::AttemptLog> log_;
};

}  // namespace run::train
