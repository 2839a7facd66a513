#include "plan/array.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "plan/script.hpp"
#include "plan/template.hpp"
#include "templates/array.sbatch.hpp"

namespace run::plan {
namespace {

bool is_id_comment(const Option& option) {
  return option.name == "comment" && option.value.value_or("").starts_with(kIdComment);
}

Options shared_options(Options options) {
  std::erase_if(options, [](const Option& option) {
    return option.name == "chdir" || option.name == "output" || is_id_comment(option);
  });
  return options;
}

// Formats the task ids like "0-3,7".
std::string id_ranges(const std::vector<Array::Task>& tasks) {
  Strings ranges;
  for (size_t first = 0, last = 0; first < tasks.size(); first = ++last) {
    while (last + 1 < tasks.size() && tasks[last + 1].id == tasks[last].id + 1) ++last;
    ranges.push_back(first == last ? std::to_string(tasks[first].id)
                                   : fmt::format("{}-{}", tasks[first].id, tasks[last].id));
  }
  return join(ranges, ",");
}

// Slurm applies max_parallel to each array separately. To keep the limit over the whole sweep, the arrays are
// grouped into waves whose tasks together stay within it. Each wave waits for the one before.
void put_in_waves(std::vector<Array>& arrays, int64_t max_parallel) {
  std::vector<size_t> earlier;
  std::vector<size_t> wave;
  int64_t tasks = 0;
  for (size_t index = 0; index < arrays.size(); ++index) {
    tasks += std::ssize(arrays[index].tasks);
    if (tasks > max_parallel && !wave.empty()) {
      earlier = std::exchange(wave, {});
      tasks = std::ssize(arrays[index].tasks);
    }
    wave.push_back(index);
    arrays[index].after = earlier;
  }
}

}  // namespace

std::vector<Array> plan_arrays(const std::vector<Point>& points, int64_t limit,
                               std::optional<int64_t> max_parallel) {
  std::vector<Array> arrays;
  for (size_t index = 0; index < points.size(); ++index) {
    const Options options = shared_options(points[index].job.sbatch);
    auto array = std::ranges::find_if(
        arrays, [&](const Array& one) { return std::ssize(one.tasks) < limit && one.sbatch == options; });
    if (array == arrays.end()) array = arrays.insert(array, {.sbatch = options});
    array->tasks.push_back({points[index].number, index});
  }
  for (Array& array : arrays) {
    const bool too_high = array.tasks.back().id >= limit;
    for (size_t i = 0; too_high && i < array.tasks.size(); ++i) array.tasks[i].id = static_cast<int64_t>(i);
    array.sbatch.push_back(
        {"array", id_ranges(array.tasks) + (max_parallel ? fmt::format("%{}", *max_parallel) : "")});
  }
  if (max_parallel) put_in_waves(arrays, *max_parallel);
  return arrays;
}

std::string render_array(const Array& array, const std::vector<Point>& points,
                         const std::filesystem::path& dir) {
  Options options = array.sbatch;
  // The array carries the id of its first point.
  std::ranges::copy_if(points[array.tasks.front().point].job.sbatch, std::back_inserter(options),
                       is_id_comment);
  options.insert(options.end(),
                 {{"chdir", dir}, {"output", replace_all(dir.string(), "%", "%%") + "/%a/logs/job.log"}});
  Strings cases;
  for (const Array::Task& task : array.tasks) {
    const Job& job = points[task.point].job;
    const std::string cwd = std::ranges::find(job.sbatch, "chdir", &Option::name)->value.value_or("");
    cases.push_back(fmt::format("  {}) run_point {} {} {} ;;", task.id, job.run_id,
                                script_quote(job.run_dir / "job.sbatch"), script_quote(cwd)));
  }
  return fill(templates::array_sbatch,
              {{"directives", render_directives(options)}, {"cases", join(cases, "\n")}});
}

}  // namespace run::plan
