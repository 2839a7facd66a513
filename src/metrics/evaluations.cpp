#include "metrics/evaluations.hpp"

#include <ranges>

#include "base/units.hpp"
#include "metrics/readers.hpp"
#include "metrics/writer.hpp"

namespace run::metrics {

void write_results(const store::Evaluation& evaluation, const store::RunFolder& evaluated,
                   const store::RunFolder& evaluator) {
  const Strings taken = logged_names(evaluated);
  Row row{evaluation.step, epoch_seconds()};
  for (const Row& logged : read_rows(evaluator)) {
    for (auto [name, value] : logged.values) {
      while (has(taken, name)) name.insert(0, "eval_");
      set_value(row.values, name, value);
    }
  }
  replace_file(evaluation.results(), to_line(line_of(row)) + "\n");
}

std::vector<Row> read_results(const store::RunFolder& folder, bool only_newest) {
  std::vector<Row> rows;
  const std::vector<fs::path> dirs = store::evaluation_dirs(folder);
  for (const fs::path& dir : dirs | std::views::reverse) {
    const Json line = parse_json(read_file_if_there(store::Evaluation{dir}.results()).value_or(""));
    if (!line.is_object() || !line.value("step", Json()).is_number_integer() ||
        !store::read_evaluation(dir) || is_file(store::Evaluation{dir}.set_aside_marker()))
      continue;
    if (rows.empty() || line.at("step") < rows.front().step) rows.insert(rows.begin(), row_of(line));
    if (only_newest) break;
  }
  return rows;
}

}  // namespace run::metrics
