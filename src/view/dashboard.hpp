#pragma once

#include "store/find.hpp"
#include "view/summary.hpp"
#include "view/terminal.hpp"

namespace run::view {

// What `run watch` shows: exactly `height` lines that fit the style's width. `log` picks among a run's logs,
// or a sweep's points, and wraps round.
Strings render_dashboard(const store::Target& target, const std::vector<runs::Run>& runs, int64_t log,
                         const Style& style, size_t height);

}  // namespace run::view
