#include "tools/bench/cluster/plot.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"

namespace tandem {
namespace {

constexpr double kLeft = 80;
constexpr double kRight = 620;
constexpr double kTop = 20;
constexpr double kBottom = 340;
// The room that a point's name needs to its right.
constexpr double kNameWidth = 80;
// The horizontal axis has ticks at powers of two, up to this one.
constexpr double kLargestPower = 40;

std::string Text(double x, double y, const char* anchor, const std::string& text) {
  return absl::StrFormat("<text x='%.1f' y='%.1f' text-anchor='%s'>%s</text>\n", x, y, anchor,
                         absl::StrReplaceAll(text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}}));
}

std::string Line(double x1, double y1, double x2, double y2, const char* colour) {
  return absl::StrFormat("<path d='M%.1f %.1fL%.1f %.1f' stroke='%s'/>\n", x1, y1, x2, y2, colour);
}

}  // namespace

std::string Plot(const std::vector<PlotPoint>& points, const std::vector<PlotPoint>& levels,
                 const std::string& x_title, const std::string& y_title) {
  double first = HUGE_VAL;
  double last = -HUGE_VAL;
  double low = HUGE_VAL;
  double high = -HUGE_VAL;
  for (const PlotPoint& point : points) {
    first = std::min(first, std::log2(point.x) - 0.5);
    last = std::max(last, std::log2(point.x) + 0.5);
  }
  for (const auto* list : {&points, &levels}) {
    for (const PlotPoint& point : *list) {
      low = std::min(low, point.low);
      high = std::max(high, point.high);
    }
  }
  const double margin = std::max(0.1 * (high - low), 1e-6);
  low -= margin;
  high += margin;
  const auto x_of = [&](double x) {
    return std::lerp(kLeft, kRight, (std::log2(x) - first) / (last - first));
  };
  const auto y_of = [&](double y) { return std::lerp(kBottom, kTop, (y - low) / (high - low)); };

  std::string svg =
      "<svg xmlns='http://www.w3.org/2000/svg' width='640' height='390' font-family='sans-serif' "
      "font-size='12'>\n"
      "<rect width='100%' height='100%' fill='white'/>\n";
  for (int tick = 0; tick <= 4; ++tick) {
    const double y = std::lerp(low, high, tick / 4.0);
    svg += Line(kLeft, y_of(y), kRight, y_of(y), "#ddd") +
           Text(kLeft - 6, y_of(y) + 4, "end", absl::StrFormat("%.4g", y));
  }
  for (int power = 0; power <= std::min(last, kLargestPower); ++power) {
    if (power < first) continue;
    const double x = std::exp2(power);
    svg += Line(x_of(x), kTop, x_of(x), kBottom, "#ddd") +
           Text(x_of(x), kBottom + 16, "middle", absl::StrFormat("%.0f", x));
  }
  svg += Text((kLeft + kRight) / 2, kBottom + 38, "middle", x_title) +
         "<g transform='rotate(-90)'>" + Text(-(kTop + kBottom) / 2, 18, "middle", y_title) +
         "</g>\n";
  for (const PlotPoint& level : levels) {
    svg += Line(kLeft, y_of(level.y), kRight, y_of(level.y), "#c60") +
           Text(kRight - 4, y_of(level.y) - 4, "end", level.name);
  }
  for (const PlotPoint& point : points) {
    const double x = x_of(point.x);
    const bool has_room = x + kNameWidth < kRight;
    svg +=
        Line(x, y_of(point.low), x, y_of(point.high), "#06c") +
        Text(has_room ? x + 7 : x - 7, y_of(point.y) - 2, has_room ? "start" : "end", point.name) +
        absl::StrFormat("<circle cx='%.1f' cy='%.1f' r='3.5' fill='#06c'/>\n", x, y_of(point.y));
  }
  return svg + "</svg>\n";
}

}  // namespace tandem
