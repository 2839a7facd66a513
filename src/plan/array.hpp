#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/job.hpp"

// Plans a sweep as Slurm job arrays. Each array task runs its point's own job script, so it behaves like any
// other run's job.
namespace run::plan {

struct Point {
  int64_t number = 0;
  Job job;
};

struct Array {
  struct Task {
    int64_t id = 0;    // the point's number, if Slurm allows one that high
    size_t point = 0;  // an index into the list of points
  };
  std::vector<Task> tasks;
  Options sbatch;
  std::vector<size_t> after;  // the arrays that must end first, to stay within max_parallel
};

// Puts points with the same sbatch options into the same array, with at most `limit` points in each.
std::vector<Array> plan_arrays(const std::vector<Point>& points, int64_t limit,
                               std::optional<int64_t> max_parallel);

// Renders the array's sbatch script. `dir` must hold a link to each task's run folder, named after the task's
// id, because Slurm writes the task's log through that link.
std::string render_array(const Array& array, const std::vector<Point>& points,
                         const std::filesystem::path& dir);

}  // namespace run::plan
