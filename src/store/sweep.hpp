#pragma once

#include <string>

#include "store/run_folder.hpp"

namespace run::store {

constexpr int kSweepFormat = 1;

// A sweep's folder, ROOT/NAME/sweep_N, and what its sweep.json holds. Each point is a run folder in it.
struct Sweep {
  fs::path dir;
  double created = 0;
  int64_t points = 0;
  Strings keys;        // the config keys in which the points differ
  std::string metric;  // the metric that ranks the points; may be empty
  std::string goal;    // auto, min or max

  RunFolder point(int64_t number) const { return {dir / (std::string(kRunPrefix) + std::to_string(number))}; }
  // "gpt/sweep_2"
  std::string label() const { return dir.parent_path().filename() / dir.filename(); }
};

// sweep.json is written last, and marks the folder as complete.
void write_sweep(const Sweep& sweep);

// Throws a UsageError if the file is damaged, or of a later format.
Sweep read_sweep(const fs::path& dir);

// Creates arrays/N with the next free number, for a job array's script and its links to the points.
fs::path make_array_dir(const Sweep& sweep);

}  // namespace run::store
