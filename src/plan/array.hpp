#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/job.hpp"

// Plans a sweep as Slurm job arrays. An array task usually has one point, and runs that point's own job
// script, so it behaves like any other run's job. With sweep.pack, or if the user may not queue that many
// jobs, several points share a task.
namespace run::plan {

struct Point {
  int64_t number = 0;
  Job job;
};

struct Array {
  struct Task {
    int64_t id = 0;              // its first point's number, if Slurm allows one that high
    std::vector<size_t> points;  // indices into the list of points, in the order in which they start
  };
  std::vector<Task> tasks;
  Options sbatch;
  bool is_shared = false;     // each task is a job that its points share
  int64_t side_by_side = 1;   // how many of a task's points run at once
  std::vector<size_t> after;  // the arrays that must end first, to stay within max_parallel
};

struct ArrayLimits {
  int64_t size = 0;  // of one array; 0 if the cluster has no job arrays, so that each task is a plain job
  std::optional<int64_t> max_parallel;
  int64_t pack = 1;
  std::optional<int64_t> jobs;  // how many the sweep may have in the queue
};

// Puts points with the same sbatch options into the same arrays.
std::vector<Array> plan_arrays(const std::vector<Point>& points, const ArrayLimits& limits);

// Renders the array's sbatch script. Slurm writes each task's log to ID/logs/job.log in `dir`. So for a task
// with a point of its own, ID must be a link to the run folder. For shared tasks it must be a folder, and
// `dir` needs a bin/run too, since the user may remove any point while the others go on.
std::string render_array(const Array& array, const std::vector<Point>& points,
                         const std::filesystem::path& dir);

}  // namespace run::plan
