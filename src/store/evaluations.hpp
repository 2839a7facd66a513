#pragma once

#include <optional>
#include <string>
#include <vector>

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
  bool is_submitted() const;
};

// Returns nothing if the folder is incomplete, or is not that of an evaluation.
std::optional<Evaluation> read_evaluation(const fs::path& dir);

// The numbered folders in evaluations/, oldest first.
std::vector<fs::path> evaluation_dirs(const RunFolder& folder);
std::vector<Evaluation> list_evaluations(const RunFolder& folder);
std::optional<Evaluation> newest_evaluation(const RunFolder& folder);

// Adds an evaluation, with hard links to the checkpoint's files, so that pruning cannot take them away.
void add_evaluation(const RunFolder& folder, int64_t step, const std::optional<fs::path>& checkpoint,
                    double saved);

// Whether a checkpoint is the first at or after a multiple of `every`, given the step that was evaluated
// last.
constexpr bool is_due_for_evaluation(int64_t step, int64_t evaluated_step, int64_t every) {
  return step >= every && step / every != evaluated_step / every;
}

}  // namespace run::store
