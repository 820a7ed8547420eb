// A scatter plot as SVG, with a logarithmic x axis.
#pragma once

#include <string>
#include <vector>

namespace tandem {

struct PlotPoint {
  std::string name;
  // Above 0.
  double x;
  // The mean, and the ends of its bar.
  double y;
  double low;
  double high;
};

// Each of `levels` is a line across the plot at its y.
std::string Plot(const std::vector<PlotPoint>& points, const std::vector<PlotPoint>& levels,
                 const std::string& x_title, const std::string& y_title);

}  // namespace tandem
