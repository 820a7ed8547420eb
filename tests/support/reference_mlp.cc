#include "tests/support/reference_mlp.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "absl/log/check.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "worker/data/order.h"
#include "worker/nn/parameters.h"

namespace tandem {

ReferenceMlp::ReferenceMlp(const Job& job, JobData data) : job_(job), data_(std::move(data)) {
  widths_.push_back(data_.shape.features);
  for (const int width : job.model().mlp().hidden()) widths_.push_back(width);
  widths_.push_back(data_.shape.classes);
  Layout layout;
  for (size_t l = 1; l < widths_.size(); ++l) {
    AddTensor(layout, "", {widths_[l], widths_[l - 1] + 1}, FanInInit(widths_[l - 1]));
  }
  std::vector<float> first(ParameterCount(layout));
  FillFirstValues(layout, SeedFor(job, Draw::kFirstValues), 0, absl::MakeSpan(first));
  weights.assign(first.begin(), first.end());
  mean_ = variance_ = std::vector<double>(weights.size());
}

double ReferenceMlp::Loss(const Dataset& dataset, int64_t index,
                          std::vector<double>* gradient) const {
  Example example;
  CHECK_OK(dataset.Read(index, std::nullopt, example));
  const int label = example.label;
  std::vector<std::vector<double>> x = {{example.values.begin(), example.values.end()}};
  size_t at = 0;
  for (size_t l = 1; l < widths_.size(); ++l) {
    const size_t in = widths_[l - 1];
    const size_t out = widths_[l];
    std::vector<double> y(out);
    for (size_t o = 0; o < out; ++o) {
      y[o] = std::inner_product(x.back().begin(), x.back().end(), &weights[at + o * in],
                                weights[at + out * in + o]);
      if (l + 1 < widths_.size()) y[o] = std::max(y[o], 0.0);
    }
    x.push_back(y);
    at += out * (in + 1);
  }
  double sum = 0;
  for (const double logit : x.back()) sum += std::exp(logit);

  std::vector<double> dy;
  for (const double logit : x.back()) dy.push_back(std::exp(logit) / sum);
  dy[label] -= 1;
  for (size_t l = widths_.size() - 1; gradient != nullptr && l > 0; --l) {
    const size_t in = widths_[l - 1];
    const size_t out = widths_[l];
    at -= out * (in + 1);
    std::vector<double> dx(in);
    for (size_t o = 0; o < out; ++o) {
      (*gradient)[at + out * in + o] += dy[o];
      for (size_t i = 0; i < in; ++i) {
        (*gradient)[at + o * in + i] += dy[o] * x[l - 1][i];
        if (x[l - 1][i] > 0) dx[i] += dy[o] * weights[at + o * in + i];
      }
    }
    dy = dx;
  }
  return std::log(sum) - x.back()[label];
}

double ReferenceMlp::Step() {
  const int64_t count = ExamplesPerStep(job_);
  std::vector<double> gradient(weights.size());
  for (int64_t i = steps_ * count; i < (steps_ + 1) * count; ++i) {
    Loss(*data_.train, ExampleAt(i, data_.train->size(), SeedFor(job_, Draw::kExampleOrder)),
         &gradient);
  }
  for (double& value : gradient) value /= static_cast<double>(count);
  const double norm =
      std::sqrt(std::inner_product(gradient.begin(), gradient.end(), gradient.begin(), 0.0));

  const OptimizerConfig& config = job_.optimizer();
  const OptimizerConfig::AdamW& adam = config.adamw();
  const double clip =
      config.clip_norm() > 0 ? std::min(config.clip_norm() / (norm + 1e-6), 1.0) : 1;
  ++steps_;
  for (size_t i = 0; i < weights.size(); ++i) {
    const double g = gradient[i] * clip;
    mean_[i] = adam.beta1() * mean_[i] + (1 - adam.beta1()) * g;
    variance_[i] = adam.beta2() * variance_[i] + (1 - adam.beta2()) * g * g;
    const double direction =
        mean_[i] / (1 - std::pow(adam.beta1(), steps_)) /
        (std::sqrt(variance_[i] / (1 - std::pow(adam.beta2(), steps_))) + adam.epsilon());
    weights[i] -= config.learning_rate() * (direction + adam.weight_decay() * weights[i]);
  }
  return norm;
}

}  // namespace tandem
