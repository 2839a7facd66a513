#pragma once

#include <string>

#include "base/json.hpp"
#include "store/run_folder.hpp"

namespace run::store {

constexpr int kSweepFormat = 1;
constexpr const char* kArrayScript = "array.sbatch";  // in SWEEP/arrays/N/

// Asynchronous successive halving: the points are compared at first_step, and at each step that is
// keep_one_in times the one before.
struct EarlyStop {
  int64_t first_step = 1;
  int64_t keep_one_in = 3;

  bool operator==(const EarlyStop&) const = default;
};

// A sweep's folder, ROOT/NAME/sweep_N, and what its sweep.json holds. Each point is a run folder in it.
struct Sweep {
  fs::path dir;
  double created = 0;
  int64_t points = 0;
  Strings keys;        // the config keys in which the points differ
  std::string metric;  // the metric that ranks the points; may be empty
  std::string goal = "auto";
  bool ranks_by_best = false;  // by a point's best value, and not by its last
  std::string average_over;    // points that differ only in this key form a group; may be empty
  std::optional<EarlyStop> early_stop;
  int64_t pack = 1;
  std::optional<int64_t> seed;  // of the random draws
  int64_t draws = 0;

  RunFolder point(int64_t number) const { return {dir / (std::string(kRunPrefix) + std::to_string(number))}; }
  fs::path arrays() const { return dir / "arrays"; }
  fs::path rung(int64_t step) const { return dir / "rungs" / std::to_string(step); }
  // "gpt/sweep_2"
  std::string label() const { return dir.parent_path().filename() / dir.filename(); }

  // Takes those of [sweep]'s own keys that the object has. sweep.json uses the same names.
  void set_rules(const Json& rules);
};

// sweep.json is written last, and marks the folder as complete.
void write_sweep(const Sweep& sweep);

// Throws a UsageError if the file is damaged, or of a later format.
Sweep read_sweep(const fs::path& dir);

// The sweep that the run is a point of, if it is one.
std::optional<Sweep> sweep_of(const RunFolder& run);

}  // namespace run::store
