#pragma once

#include <string>

#include "store/find.hpp"
#include "view/summary.hpp"

namespace run::view {

constexpr int kReportFormat = 1;

// All that the page shows. The runs are in the order of the ranking, and their histories have every save.
Json report_data(const std::string& title, const std::vector<Summary>& runs, const Ranking& ranking);

// Reads the targets' runs for a report. They are ranked by `metric` or, if that is empty, by the sweep's
// metric.
Json report_data(const std::vector<store::Target>& targets, const std::string& metric, const Env& env);

// One HTML file that needs no other. The data goes in as JSON, which its script shows only as text.
std::string render_report(const Json& data);

}  // namespace run::view
