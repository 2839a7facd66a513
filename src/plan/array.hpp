#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/job.hpp"

// A sweep as job arrays. Each task runs its point's own script, so it is that run's job like any other.
namespace run::plan {

struct Point {
  int64_t number = 0;
  Job job;
};

struct Array {
  struct Task {
    int64_t id = 0;    // the point's number, if Slurm allows one that high
    size_t point = 0;  // among those given
  };
  std::vector<Task> tasks;
  Options sbatch;
  std::vector<size_t> after;  // the arrays that must end first, for max_parallel to hold over all
};

// Points share an array if they ask the same of Slurm, up to `limit` of them.
std::vector<Array> plan_arrays(const std::vector<Point>& points, int64_t limit,
                               std::optional<int64_t> max_parallel);

// `dir` is to hold a link to each task's run folder, named by its id: that is how Slurm finds the task's log.
std::string render_array(const Array& array, const std::vector<Point>& points,
                         const std::filesystem::path& dir);

}  // namespace run::plan
