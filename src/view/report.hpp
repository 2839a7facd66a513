#pragma once

#include <string>

#include "store/find.hpp"
#include "view/summary.hpp"

namespace run::view {

constexpr int kReportFormat = 1;

// Returns all the data that the page shows. The runs must be in ranked order, and their histories must
// include every save.
Json report_data(const std::string& title, const std::vector<Summary>& runs, const Ranking& ranking);

// Reads the targets' runs for a report. They are ranked by `metric` or, if that is empty, by the sweep's
// metric.
Json report_data(const std::vector<store::Target>& targets, const std::string& metric, const Env& env);

// Returns a self-contained HTML file. The data is embedded as JSON, which the page's script shows only as
// text.
std::string render_report(const Json& data);

}  // namespace run::view
