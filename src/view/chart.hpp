#pragma once

#include "store/metrics.hpp"
#include "view/terminal.hpp"

namespace run::view {

// The curve in `height` lines, and one more for its steps. Nothing if it has under two points, or no room.
Strings render_chart(const store::Curve& curve, size_t width, size_t height, const Style& style);

}  // namespace run::view
