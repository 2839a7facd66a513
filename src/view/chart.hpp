#pragma once

#include "metrics/readers.hpp"
#include "view/terminal.hpp"

namespace run::view {

// Draws the curve in `height` lines, with one more line for the step axis. The result is empty if the curve
// has fewer than two points, or there is no room.
Strings render_chart(const metrics::Curve& curve, size_t width, size_t height, const Style& style);

}  // namespace run::view
