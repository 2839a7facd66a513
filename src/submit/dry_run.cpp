#include "submit/dry_run.hpp"

#include <algorithm>

#include "base/error.hpp"
#include "base/log.hpp"
#include "plan/array.hpp"
#include "plan/rank.hpp"
#include "plan/script.hpp"
#include "slurm/cluster.hpp"
#include "submit/checks.hpp"
#include "submit/new_run.hpp"

namespace run::submit {
namespace {

std::string future_arrays(const std::vector<config::Config>& points, const store::Sweep& sweep,
                          bool has_dependencies) {
  const config::Config& first = points.front();
  std::vector<plan::Point> planned;
  planned.reserve(points.size());
  for (const config::Config& config : points) {
    const int64_t point = sweep.points + std::ssize(planned);
    planned.push_back({point, future_job(config, sweep.point(point))});
  }
  std::string text;
  size_t number = 0;
  for (const plan::Array& array : plan::plan_arrays(
           planned, {slurm::read_array_limit(""), first.find<int64_t>("slurm.max_parallel"), sweep.pack}))
    text += plan::render_array(array, planned, sweep.arrays() / std::to_string(number++)) + "\n";

  const std::string script = fmt::format("run_{}/job.sbatch, as an example:\n\n", sweep.points) +
                             std::string(trim(plan::render_script(planned.front().job, has_dependencies)));
  for (const std::string& line : split(script, '\n')) text += line.empty() ? "#\n" : "# " + line + "\n";
  return text;
}

}  // namespace

// The script may be meant for another machine, so anything that is missing on this one is only a warning.
int dry_run(const config::Sweep& sweep, const std::optional<store::Sweep>& extended, bool has_dependencies,
            const Env& env) {
  try {
    for (const config::Config& config : sweep.points) check_surroundings(config, env, has_dependencies);
  } catch (const UsageError& error) {
    warn("{}", error.what());
  }
  const config::Config& first = sweep.points.front();
  store::Sweep future = extended.value_or(store::Sweep{runs_dir(first) / "sweep_N"});
  future.set_rules(sweep.rules);
  Strings command = plan::future_command(
      first, sweep.keys.empty() ? runs_dir(first) / "run_N" : future.point(future.points).dir);
  std::ranges::transform(command, command.begin(), shell_quote);
  note("each rank{} runs: {}", sweep.keys.empty() ? "" : fmt::format(" of run_{}", future.points),
       join(command, " "));
  if (sweep.keys.empty()) {
    write_stdout(plan::render_script(future_job(first), has_dependencies));
    return 0;
  }
  std::string points;
  for (size_t number = 0; number < sweep.points.size(); ++number) {
    points += fmt::format("\n  run_{}", future.points + static_cast<int64_t>(number));
    for (const std::string& key : sweep.keys) {
      if (sweep.points[number].has(key))
        points += fmt::format(" {}={}", key, to_line(sweep.points[number].value(key)));
    }
  }
  note("{} {}:{}", extended ? extended->label() + " would get" : "a sweep of",
       count_of(std::ssize(sweep.points), "point"), points);
  write_stdout(future_arrays(sweep.points, future, has_dependencies));
  return 0;
}

}  // namespace run::submit
