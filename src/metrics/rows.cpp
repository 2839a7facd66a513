#include "metrics/rows.hpp"

#include <map>
#include <ranges>

#include "metrics/lines.hpp"

namespace run::metrics {

std::vector<Row> read_rows(const store::RunFolder& folder) {
  const MetricsFile file(folder);
  MetricsLine line;
  Rewinds rewinds;
  std::map<int64_t, Row> by_step;
  file.backwards(0, file.size(), [&](std::string_view text) {
    const auto number = line.read(text) ? line.number("step") : std::nullopt;
    if (!number || rewinds.have_undone(line)) return true;
    const auto step = static_cast<int64_t>(*number);
    Values& values =
        by_step.try_emplace(step, Row{step, line.number("time").value_or(0)}).first->second.values;
    Values earlier;
    for (const auto& [name, value] : line.fields()) {
      if (value && !is_reserved(name) && std::ranges::count(values, name, &Values::value_type::first) == 0)
        earlier.emplace_back(name, *value);
    }
    values.insert(values.begin(), earlier.begin(), earlier.end());
    return true;
  });
  std::vector<Row> rows;
  for (Row& row : std::views::values(by_step)) {
    if (!row.values.empty()) rows.push_back(std::move(row));
  }
  return rows;
}

}  // namespace run::metrics
