#pragma once

#include <map>
#include <set>

#include "checkpoint/save.hpp"
#include "diagnose/hang.hpp"
#include "protocol/messages.hpp"

namespace run::coordinator {

// The saves that some ranks have finished and others have not. Several may be under way at once.
class PendingSaves {
 public:
  // Returns the save once every rank has finished its part.
  std::optional<checkpoint::Save> add(const protocol::Saved& part);

  // A rank that a save is waiting for.
  std::optional<diagnose::Straggler> straggler() const;

  // Returns a fault if all ranks are waiting, but in different saves, so that no save can ever be committed.
  std::optional<Fault> find_deadlock() const;

 private:
  struct Parts {
    checkpoint::Save save;
    int world = 1;
    std::set<int> ranks;
  };

  std::map<checkpoint::SaveId, Parts> saves_;
};

}  // namespace run::coordinator
