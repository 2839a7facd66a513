#pragma once

#include <functional>
#include <memory>
#include <optional>

#include "protocol/client.hpp"
#include "run/session.hpp"

namespace run::train {

// A trainer's dealings with the other ranks over checkpoints and stops. All ranks make the same calls, but
// for `alive`.
class Control {
 public:
  using Write = std::function<void(const std::filesystem::path& staging)>;

  virtual ~Control() = default;

  // The checkpoint to resume from.
  virtual std::optional<protocol::SavedStep> latest() = 0;

  // Whether a checkpoint is due by the clock or for a stop. Throws if a save has failed.
  virtual protocol::Now step(int64_t step) = 0;
  // Says that work goes on, between steps.
  virtual void alive() = 0;

  // Has another thread write this rank's part, which is committed once all ranks have. `write` must own all
  // that it uses, and the save before must be finished.
  virtual void start_save(int64_t step, Write write) = 0;
  // Returns when the save under way, if there is one, is committed.
  virtual void finish_save() = 0;
};

std::unique_ptr<Control> through_worker(const Session& session, const protocol::ClientIdentity& worker);

// Under a launcher of the user's own. The ranks agree by collectives, and Ctrl-C asks for a stop.
std::unique_ptr<Control> among_ranks(const Session& session);

}  // namespace run::train
