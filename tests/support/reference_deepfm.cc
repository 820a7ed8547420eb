#include "tests/support/reference_deepfm.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "common/table/table.h"
#include "worker/data/order.h"

namespace tandem {

ReferenceDeepFm::ReferenceDeepFm(const Job& job, const Layout& layout, const JobData& data)
    : job_(job), layout_(layout), data_(&data) {
  std::vector<float> first(ValueCount(layout));
  FillFirstValues(layout, SeedFor(job, Draw::kFirstValues), 0, absl::MakeSpan(first));
  weights.assign(first.begin(), first.end());
}

double ReferenceDeepFm::Logit(const Example& example) {
  const int factors = layout_.table().width() - 1;
  double logit = weights[0];
  std::vector<double> input;
  for (size_t i = 0; i < example.keys.size(); ++i) {
    const auto found = rows.find(example.keys[i]);
    const std::vector<double> row =
        found != rows.end() ? found->second : std::vector<double>(1 + factors);
    logit += example.values[i] * row[0];
    for (int k = 0; k < factors; ++k) {
      input.push_back(example.values[i] * row[1 + k]);
      for (size_t j = 0; j < i; ++j) logit += input.back() * input[j * factors + k];
    }
  }
  const std::vector<int64_t> at = TensorOffsets(layout_);
  for (int unit = 0; unit < job_.model().deepfm().hidden(0); ++unit) {
    double sum = weights[at[2] + unit];
    for (size_t i = 0; i < input.size(); ++i)
      sum += weights[at[1] + unit * input.size() + i] * input[i];
    logit += weights[at[3] + unit] * std::max(sum, 0.0);
  }
  return logit + weights[at[4]];
}

double ReferenceDeepFm::Loss(const Example& example) {
  return std::log1p(std::exp(example.label == 1 ? -Logit(example) : Logit(example)));
}

void ReferenceDeepFm::Train() {
  const Table fresh = Table::Create(job_, layout_.table(), 0).value();
  std::vector<Example> batch(ExamplesPerStep(job_));
  const auto objective = [&] {
    double sum = 0;
    for (const Example& example : batch) {
      sum += Loss(example);
      for (const uint64_t key : example.keys) {
        for (const double value : rows[key])
          sum += job_.model().deepfm().machine().l2() / 2 * value * value;
      }
    }
    return sum / static_cast<double>(batch.size());
  };
  for (int64_t step = 0, position = 0; step < job_.stop().steps(); ++step) {
    std::set<uint64_t> keys;
    for (Example& example : batch) {
      const int64_t index =
          ExampleAt(position++, data_->train->size(), SeedFor(job_, Draw::kExampleOrder));
      data_->train->Read(index, std::nullopt, example).IgnoreError();
      keys.insert(example.keys.begin(), example.keys.end());
    }
    std::map<double*, double> changes;
    for (double& weight : weights) changes[&weight] = job_.optimizer().learning_rate();
    for (const uint64_t key : keys) {
      std::vector<float> first(fresh.width());
      fresh.Read({key}, /*training=*/true, first.data());
      for (double& value : rows.try_emplace(key, first.begin(), first.end()).first->second)
        changes[&value] = job_.table().learning_rate();
    }
    for (auto& [value, change] : changes) {
      const double was = *value;
      *value = was + 1e-7;
      const double above = objective();
      *value = was - 1e-7;
      change *= (objective() - above) / 2e-7;
      *value = was;
    }
    for (const auto& [value, change] : changes) *value += change;
  }
}

}  // namespace tandem
