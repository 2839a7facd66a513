#pragma once

#include <string>

#include "base/json.hpp"
#include "store/find.hpp"

namespace run::view {

// Reads the targets' runs, and returns all the data that the page shows. The runs are ranked by `metric` or,
// if that is empty, by the sweep's metric.
Json report_data(const std::vector<store::Target>& targets, const std::string& metric, const Env& env);

// Returns a self-contained HTML file. The data is embedded as JSON, which the page's script shows only as
// text.
std::string render_report(const Json& data);

}  // namespace run::view
