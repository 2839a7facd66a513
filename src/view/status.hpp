#pragma once

#include "view/summary.hpp"
#include "view/terminal.hpp"

// Renders what `run status` shows about one run.
namespace run::view {

Strings render_status(const Summary& summary, const Style& style, size_t chart_height);

Json status_json(const Summary& summary);

}  // namespace run::view
