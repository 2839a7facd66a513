#pragma once

#include "base/machine.hpp"

namespace run::coordinator {

// How well the heartbeats between the coordinator and one peer get through. `late` is the silence after which
// a heartbeat counts as missed.
class Contact {
 public:
  explicit Contact(Time now = {}) : heard_at_(now) {}

  void hear(Time now, Duration late) {
    if (now - std::exchange(heard_at_, now) > late) note_trouble(now);
  }
  void note_trouble(Time now) { troubled_at_ = now; }

  Time heard_at() const { return heard_at_; }
  // A connection that has just recovered still counts as troubled, since its delayed messages all arrive at
  // once.
  bool is_troubled(Time now, Duration late) const {
    return now - heard_at_ > late || (troubled_at_ && now - *troubled_at_ <= late);
  }

 private:
  Time heard_at_;
  std::optional<Time> troubled_at_;
};

}  // namespace run::coordinator
