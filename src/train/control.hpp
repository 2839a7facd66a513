#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "base/units.hpp"
#include "protocol/client.hpp"
#include "run/session.hpp"

namespace run::train {

// Coordinates checkpoints and stops between a trainer and the other ranks. All ranks make the same calls,
// except for `alive`.
class Control {
 public:
  using Write = std::function<void(const std::filesystem::path& staging)>;

  virtual ~Control() = default;

  // Returns the checkpoint to resume from.
  virtual std::optional<protocol::SavedStep> latest() = 0;

  // Reports a step, and returns whether a timed checkpoint or a stop is due. Throws if a save has failed.
  virtual protocol::Now step(int64_t step) = 0;
  // Tells hang detection that work is going on between steps.
  virtual void alive() = 0;

  // Writes this rank's part on another thread. The checkpoint is committed once all ranks have written
  // theirs. `write` must own everything that it uses, and the previous save must be finished. `pause` is
  // how long training has been held up for this save.
  virtual void start_save(int64_t step, Duration pause, Write write) = 0;
  // Waits until the save in progress, if there is one, is committed.
  virtual void finish_save() = 0;
};

std::unique_ptr<Control> through_worker(const Session& session, const protocol::ClientIdentity& worker);

// This is used when there is no worker, as under the user's own launcher. The ranks agree by collectives, and
// Ctrl-C asks for a stop.
std::unique_ptr<Control> among_ranks(const Session& session);

}  // namespace run::train
