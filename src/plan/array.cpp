#include "plan/array.hpp"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>

#include "plan/script.hpp"
#include "plan/template.hpp"
#include "templates/array.sbatch.hpp"
#include "templates/shared.sbatch.hpp"

namespace run::plan {
namespace {

bool is_id_comment(const Option& option) {
  return option.name == "comment" && option.value.value_or("").starts_with(kIdComment);
}

Options common_options(Options options) {
  std::erase_if(options, [](const Option& option) {
    return option.name == "chdir" || option.name == "output" || is_id_comment(option);
  });
  return options;
}

// Formats the task ids like "0-3,7".
std::string id_ranges(const std::vector<Array::Task>& tasks) {
  std::vector<int64_t> ids;
  std::ranges::transform(tasks, std::back_inserter(ids), &Array::Task::id);
  return join(as_ranges(ids), ",");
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

// The points that ask Slurm for the same.
struct ResourceGroup {
  Options sbatch;
  std::vector<size_t> points;
  int64_t tasks = 0;
};

std::vector<ResourceGroup> group_by_resources(const std::vector<Point>& points, int64_t pack) {
  std::vector<ResourceGroup> groups;
  for (size_t index = 0; index < points.size(); ++index) {
    const Options options = common_options(points[index].job.sbatch);
    auto group = std::ranges::find(groups, options, &ResourceGroup::sbatch);
    if (group == groups.end()) group = groups.insert(group, {options});
    group->points.push_back(index);
    group->tasks = (std::ssize(group->points) + pack - 1) / pack;
  }
  return groups;
}

// Takes tasks away from the groups that have the most, until there are at most `jobs`, or one of each group.
void fit_into_queue(std::vector<ResourceGroup>& groups, int64_t jobs) {
  int64_t total = 0;
  for (const ResourceGroup& group : groups) total += group.tasks;
  for (; total > std::max(jobs, std::ssize(groups)); --total)
    --std::ranges::max_element(groups, {}, &ResourceGroup::tasks)->tasks;
}

// A shared job goes back to the queue for its next points, whether or not they can resume. It has no backup
// supervisors, so Slurm must end it when it loses a node.
Options for_shared_job(Options options, bool may_requeue) {
  std::erase_if(options, [&](const Option& option) {
    return option.name == "no-kill" || (may_requeue && option.name.ends_with("requeue"));
  });
  if (may_requeue) options.push_back({"requeue"});
  return options;
}

void add_arrays(const ResourceGroup& group, const std::vector<Point>& points, int64_t pack, int64_t size,
                std::vector<Array>& arrays) {
  std::vector<Array::Task> tasks(static_cast<size_t>(group.tasks));
  for (size_t i = 0; i < group.points.size(); ++i)
    tasks[i / static_cast<size_t>(pack) % tasks.size()].points.push_back(group.points[i]);
  const bool is_shared = tasks.size() < group.points.size();
  const Options options =
      is_shared ? for_shared_job(group.sbatch, points[group.points.front()].job.may_requeue) : group.sbatch;
  for (int64_t i = 0; i < group.tasks; ++i) {
    if (i % size == 0) arrays.push_back({{}, options, is_shared, is_shared ? pack : 1});
    Array::Task& task = arrays.back().tasks.emplace_back(std::move(tasks[static_cast<size_t>(i)]));
    task.id = points[task.points.front()].number;
  }
}

std::string render_shared(const Array& array, const std::vector<Point>& points,
                          const std::filesystem::path& dir, const std::string& directives) {
  Strings cases;
  for (const Array::Task& task : array.tasks) {
    std::vector<int64_t> numbers;
    numbers.reserve(task.points.size());
    for (const size_t point : task.points) numbers.push_back(points[point].number);
    cases.push_back(fmt::format("  {}) points={} ;;", task.id, fmt::join(numbers, ",")));
  }
  return fill(templates::shared_sbatch, {{"directives", directives},
                                         {"first_task", std::to_string(array.tasks.front().id)},
                                         {"cases", join(cases, "\n")},
                                         {"run", script_quote(dir / "bin/run")},
                                         {"dir", script_quote(dir)},
                                         {"side_by_side", std::to_string(array.side_by_side)}});
}

}  // namespace

std::vector<Array> plan_arrays(const std::vector<Point>& points, const ArrayLimits& limits) {
  const int64_t pack = std::min(limits.pack, limits.max_parallel.value_or(limits.pack));
  std::vector<ResourceGroup> groups = group_by_resources(points, pack);
  if (limits.jobs) fit_into_queue(groups, *limits.jobs);
  std::vector<Array> arrays;
  for (const ResourceGroup& group : groups)
    add_arrays(group, points, pack, std::max<int64_t>(limits.size, 1), arrays);
  const std::string throttle = limits.max_parallel ? fmt::format("%{}", *limits.max_parallel / pack) : "";
  for (Array& array : arrays) {
    const bool too_high = array.tasks.back().id >= limits.size;
    for (size_t i = 0; too_high && i < array.tasks.size(); ++i) array.tasks[i].id = static_cast<int64_t>(i);
    if (limits.size > 0) array.sbatch.push_back({"array", id_ranges(array.tasks) + throttle});
  }
  if (limits.max_parallel) put_in_waves(arrays, *limits.max_parallel / pack);
  return arrays;
}

std::string render_array(const Array& array, const std::vector<Point>& points,
                         const std::filesystem::path& dir) {
  Options options = array.sbatch;
  // The array carries the id of its first point.
  std::ranges::copy_if(points[array.tasks.front().points.front()].job.sbatch, std::back_inserter(options),
                       is_id_comment);
  const std::string task_id = has(names_of(options), "array") ? "%a" : std::to_string(array.tasks.front().id);
  options.insert(
      options.end(),
      {{"chdir", dir},
       {"output", fmt::format("{}/{}/logs/job.log", replace_all(dir.string(), "%", "%%"), task_id)}});
  if (array.is_shared) return render_shared(array, points, dir, render_directives(options));
  Strings cases;
  for (const Array::Task& task : array.tasks) {
    const Job& job = points[task.points.front()].job;
    const std::string cwd = std::ranges::find(job.sbatch, "chdir", &Option::name)->value.value_or("");
    cases.push_back(fmt::format("  {}) run_point {} {} {} ;;", task.id, job.run_id,
                                script_quote(job.run_dir / "job.sbatch"), script_quote(cwd)));
  }
  return fill(templates::array_sbatch,
              {{"directives", render_directives(options)}, {"cases", join(cases, "\n")}});
}

}  // namespace run::plan
