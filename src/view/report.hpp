#pragma once

#include <string>

#include "view/summary.hpp"

namespace run::view {

constexpr int kReportFormat = 1;

// All that the page shows. The runs are in the order of the ranking, and their histories have every save.
Json report_data(const std::string& title, const std::vector<Summary>& runs, const Ranking& ranking);

// One HTML file that needs no other. The data goes in as JSON, which its script shows only as text.
std::string render_report(const Json& data);

}  // namespace run::view
