#pragma once

#include <optional>
#include <torch/csrc/distributed/c10d/Store.hpp>

#include "config/config.hpp"
#include "layout/layout.hpp"
#include "store/events.hpp"

namespace run::train {

// What the program was asked to run: under a worker its run, else the config or folder of its arguments.
struct Request {
  config::Config config;
  std::optional<store::RunFolder> folder;
  bool under_worker = false;
};

// Throws a UsageError for anything that the ranks at `place` could not run.
Request read_request(const Strings& argv, const layout::Layout& place, const Env& env);

// The run and attempt that a session writes to. Where no worker has done so, rank 0 makes the folder,
// records the attempt, and tells the other ranks through the store.
class Attempt {
 public:
  Attempt(const Request& request, const Strings& argv, const layout::Layout& place, c10d::Store* shared,
          const Env& env);

  const store::RunFolder& folder() const { return folder_; }
  int number() const { return number_; }

  void end(store::Outcome outcome, const std::string& detail);

 private:
  store::RunFolder folder_;
  int number_ = 0;
  std::optional<store::AttemptLog> log_;
};

}  // namespace run::train
