// A job's curves, sampled from its status. It does no I/O.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "proto/status.pb.h"

namespace tandem {

class History {
 public:
  struct Point {
    // In Unix seconds, and in mean steps a worker.
    double time;
    double step;
    // By names such as "train/loss". A test's figures are there only when they are new.
    std::map<std::string, double> values;
  };
  // A step and a value.
  using Curve = std::vector<std::pair<double, double>>;

  // Returns the new point, if the job has moved. One that has gone back takes its curves with it.
  std::optional<Point> Add(const JobStatus& job, double time);
  // Each has at most 512 points, evenly thinned.
  const std::map<std::string, Curve>& curves() const { return curves_; }

 private:
  void Keep(Curve& curve, double step, double value);

  std::map<std::string, Curve> curves_;
  double step_ = 0;
  std::string tested_;
  // The least distance between a curve's points, apart from its last.
  double spacing_ = 0;
};

}  // namespace tandem
