#pragma once

#include <functional>
#include <optional>

#include "protocol/client.hpp"
#include "run/session.hpp"

namespace run::train {

// Thrown when the run is told to stop, once the checkpoint is safe. run::main catches it. It is no
// std::exception, so that a program's own handlers let it pass.
struct Stopped {};

// A trainer's dealings with the other ranks over checkpoints and stops. They go through the worker; under a
// launcher of the user's own, the main rank decides by itself, and nothing asks for a stop.
class Liaison {
 public:
  explicit Liaison(Session& session);

  // The step of the newest sound checkpoint; the same on all ranks.
  std::optional<int64_t> latest() const;

  // Whether a checkpoint is due by the clock or for a stop.
  protocol::Now step(int64_t step);
  // Says that work goes on, between steps.
  void alive() const;

  // All ranks call it, and the main rank writes.
  void save(int64_t step, const std::function<void(const std::filesystem::path&)>& write);

 private:
  Session& session_;
  std::optional<protocol::Stepper> stepper_;
  std::optional<std::chrono::milliseconds> save_after_;
  std::chrono::steady_clock::time_point saved_at_ = std::chrono::steady_clock::now();
};

}  // namespace run::train
