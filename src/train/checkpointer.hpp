#pragma once

#include <optional>

#include "run/session.hpp"
#include "train/liaison.hpp"
#include "train/tensors.hpp"

namespace run::train {

// How far training has come.
struct Position {
  int64_t step = 0;
  int64_t samples = 0;  // in the sample order; not step times batch size if a resume has changed that
};

// Saves and restores a model and its optimizer, which are the same on all ranks.
class Checkpointer {
 public:
  Checkpointer(Session& session, Liaison& liaison, NamedTensors model, NamedTensors optimizer,
               store::Metadata pinned);

  // Loads the newest sound checkpoint; nothing if there is none.
  std::optional<Position> restore() const;

  // All ranks call it. It throws, and saves nothing, if a weight is not finite.
  void save(const Position& position) const;

 private:
  void check_finite(int64_t step) const;

  Session& session_;
  Liaison& liaison_;
  NamedTensors model_;
  NamedTensors optimizer_;
  store::Metadata pinned_;
};

}  // namespace run::train
