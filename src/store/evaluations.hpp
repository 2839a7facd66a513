#pragma once

#include <optional>
#include <string>
#include <vector>

#include "base/file_tree.hpp"
#include "store/run_folder.hpp"

// The evaluations of a run, which [evaluate] asks for. Each has a folder, evaluations/N, that keeps the
// checkpoint until the evaluation has read it, and afterwards holds the results.
namespace run::store {

constexpr int kEvaluationFormat = 1;

struct Evaluation {
  fs::path dir;
  int64_t step = 0;
  std::string checkpoint;  // its name in `dir`; empty if the run has none
  double saved = 0;        // when it was saved, which tells two checkpoints of one step apart

  // A link to the run that evaluates it. Creating the link claims the evaluation.
  fs::path run_link() const { return dir / "run"; }
  fs::path results() const { return dir / "metrics.json"; }
  fs::path set_aside_marker() const { return dir / "set-aside"; }
  bool is_submitted() const;
};

// Returns nothing if the folder is incomplete, or is not that of an evaluation.
std::optional<Evaluation> read_evaluation(const fs::path& dir);

// The numbered folders in evaluations/, oldest first.
std::vector<fs::path> evaluation_dirs(const RunFolder& folder);
std::vector<Evaluation> list_evaluations(const RunFolder& folder);
std::optional<Evaluation> newest_evaluation(const RunFolder& folder);

// Adds an evaluation, with a copy of the checkpoint that pruning cannot take away. Hard links will do only
// for a committed checkpoint, since a program may write into its own file again.
void add_evaluation(const RunFolder& folder, int64_t step, const std::optional<fs::path>& checkpoint,
                    double saved, CopyMode mode);

// After `resume --from`, the results of later steps belong to a training that was given up.
void set_aside_results_after(const RunFolder& folder, int64_t step);

// Whether a checkpoint is the first at or after a multiple of `every`, given the step that was evaluated
// last.
constexpr bool is_due_for_evaluation(int64_t step, int64_t evaluated_step, int64_t every) {
  return step >= every && step / every != evaluated_step / every;
}

}  // namespace run::store
