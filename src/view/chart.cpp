#include "view/chart.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cmath>

namespace run::view {
namespace {

// Each character holds two by four dots, as Braille does.
class Canvas {
 public:
  Canvas(size_t columns, size_t rows) : cells_(rows, std::vector<unsigned>(columns)) {}

  // Draws a line. Coordinates run from 0 to 1, with the origin at the bottom left.
  void line(double x0, double y0, double x1, double y1) {
    const auto across = static_cast<double>(2 * cells_.front().size() - 1);
    const auto down = static_cast<double>(4 * cells_.size() - 1);
    const auto dots = static_cast<int>(std::max(std::abs(x1 - x0) * across, std::abs(y1 - y0) * down)) + 1;
    for (int i = 0; i <= dots; ++i) {
      constexpr std::array<std::array<unsigned, 2>, 4> kBits{{{1, 8}, {2, 16}, {4, 32}, {64, 128}}};
      const double part = static_cast<double>(i) / dots;
      const auto x = static_cast<size_t>(std::lround(std::lerp(x0, x1, part) * across));
      const auto y = static_cast<size_t>(std::lround((1 - std::lerp(y0, y1, part)) * down));
      cells_.at(y / 4).at(x / 2) |= kBits.at(y % 4).at(x % 2);
    }
  }

  std::string row(size_t index, bool unicode) const {
    std::string text;
    for (const unsigned dots : cells_[index]) {
      const bool upper = (dots & 0x1bU) != 0;
      const bool lower = (dots & 0xe4U) != 0;
      if (dots == 0) {
        text += ' ';
      } else if (unicode) {
        text += {'\xe2', static_cast<char>(0xa0U | (dots >> 6)), static_cast<char>(0x80U | (dots & 0x3fU))};
      } else {
        text += upper && lower ? ':' : upper ? '\'' : '.';
      }
    }
    return text.erase(text.find_last_not_of(' ') + 1);
  }

 private:
  std::vector<std::vector<unsigned>> cells_;
};

}  // namespace

Strings render_chart(const metrics::Curve& curve, size_t width, size_t height, const Style& style) {
  constexpr size_t kLeastColumns = 10;
  const auto& points = curve.points;
  if (points.size() < 2 || height < 2) return {};
  const auto [low, high] = std::ranges::minmax(points, {}, &metrics::CurvePoint::value);
  const std::string top = fmt::format("{:.4g}", high.value);
  const std::string bottom = fmt::format("{:.4g}", low.value);
  const size_t margin = std::max(top.size(), bottom.size());
  const double range = high.value - low.value;
  const double steps = points.back().step - points.front().step;
  if (width < margin + 2 + kLeastColumns || !std::isfinite(range) || steps <= 0) return {};
  const size_t columns = width - margin - 2;

  // On a linear scale, a loss that falls steeply at first would leave the rest of the curve flat.
  const bool logarithmic = low.value > 0 && high.value > 20 * low.value;
  const auto across = [&](const metrics::CurvePoint& point) {
    return std::clamp((point.step - points.front().step) / steps, 0.0, 1.0);
  };
  const auto up = [&](const metrics::CurvePoint& point) {
    if (logarithmic)
      return (std::log(point.value) - std::log(low.value)) / (std::log(high.value) - std::log(low.value));
    return range > 0 ? (point.value - low.value) / range : 0.5;
  };
  Canvas canvas(columns, height);
  for (size_t i = 1; i < points.size(); ++i)
    canvas.line(across(points[i - 1]), up(points[i - 1]), across(points[i]), up(points[i]));

  Strings lines;
  for (size_t row = 0; row < height; ++row) {
    const std::string label = row == 0 ? top : row + 1 == height ? bottom : "";
    const char* axis = !style.unicode ? "|" : label.empty() ? "│" : "┤";
    lines.push_back(style.paint(fmt::format("{:>{}} {}", label, margin, axis), Colour::kFaint) +
                    style.paint(canvas.row(row, style.unicode), Colour::kCyan));
  }
  const std::string first = fmt::format("step {}", curve.first_step);
  const std::string last = std::to_string(curve.last_step);
  const size_t room = columns - std::min(columns, first.size() + last.size());
  const std::string steps_line = fmt::format("{:{}}{}{:^{}}{}", "", margin + 2, first,
                                             logarithmic && room > 12 ? "log scale" : " ", room, last);
  lines.push_back(style.paint(clip(steps_line, width), Colour::kFaint));
  return lines;
}

}  // namespace run::view
