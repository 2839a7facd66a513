#pragma once

#include "metrics/readers.hpp"
#include "view/terminal.hpp"

namespace run::view {

// The curve in `height` lines, and one more for its steps. Nothing if it has under two points, or no room.
Strings render_chart(const metrics::Curve& curve, size_t width, size_t height, const Style& style);

}  // namespace run::view
