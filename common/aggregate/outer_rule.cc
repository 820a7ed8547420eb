#include "common/aggregate/outer_rule.h"

#include <algorithm>
#include <cmath>

#include "common/placement/plan.h"

namespace tandem {
namespace {

// No more workers than this have been measured, so the rate rises no further.
constexpr double kMostWorkers = 16;
// A sum's residual decays by this part of the share that its codec carries, and a push's by all.
constexpr double kSumDecay = 0.3;
// The mean cosine between two workers' pushes in a stable job. Signs are all for the same values,
// and two top-k pushes have few in common.
constexpr double kUsualCosineOfSigns = 0.14;
constexpr double kUsualCosineOfTopK = 0.03;

// A user's program that does not name its optimizer may have any.
bool NormalizesSteps(const Job& job) {
  const OptimizerConfig& optimizer = job.optimizer();
  return job.model().has_guest() ? optimizer.has_adamw() || optimizer.has_muon()
                                 : !optimizer.has_sgd();
}

// As many equal workers as would give a mean of the same noise.
double EffectiveWorkers(absl::Span<const int64_t> samples) {
  double sum = 0;
  double squares = 0;
  for (const int64_t count : samples) {
    sum += static_cast<double>(count);
    squares += static_cast<double>(count) * static_cast<double>(count);
  }
  return sum == 0 ? 1 : std::min(sum * sum / squares, kMostWorkers);
}

// From one value at the peak learning rate to another at a learning rate of 0.
double Blend(double at_peak, double at_zero, int annealed) {
  return std::lerp(at_peak, at_zero, std::clamp(annealed, 0, 100) / 100.0);
}

// AdamW and Muon divide by the gradient's noise, so the mean of several workers' steps is shorter
// than BSP's step. The decays lose about half of it besides.
double FullRate(double workers, int annealed) {
  return Blend(1.6 * std::pow(workers, 0.2), 2 * std::pow(workers, 0.7), annealed);
}

}  // namespace

OuterRule::OuterRule(const Job& job, const Layout& layout)
    : adaptive_((job.sync().has_losp() || job.sync().kind_case() == SyncConfig::KIND_NOT_SET) &&
                !job.sync().has_outer() && NormalizesSteps(job) && MaxWorkers(job) > 1 &&
                Codec::ForPush(job, layout).sparse()),
      plain_rate_(static_cast<float>(job.sync().outer().rate())),
      plain_decay_(static_cast<float>(job.sync().outer().residual_decay())) {}

float OuterRule::PushDecay(const Codec& codec) const {
  return adaptive_ && codec.sparse() ? static_cast<float>(1 - codec.CarriedShare()) : plain_decay_;
}

float OuterRule::SumDecay(const Codec& codec) const {
  return adaptive_ && codec.sparse() ? static_cast<float>(1 - kSumDecay * codec.CarriedShare()) : 1;
}

// Where the loss is steep, each worker corrects the whole of an error by itself, and a high rate
// overshoots by more in each round. Two limits prevent that.
float OuterRule::Rate(const Codec& codec, absl::Span<const int64_t> samples, int annealed,
                      double coherence) const {
  if (!adaptive_) return plain_rate_;
  const double workers = EffectiveWorkers(samples);
  // A denser round passes on more of the correction, and at a higher learning rate there is more.
  const double density_limit = Blend(0.65, 2.5, annealed) / codec.CarriedShare();
  // Once the model oscillates, as it may behind a long delay, all workers push alike.
  const double usual_coherence =
      1 + (workers - 1) * (codec.has_phases() ? kUsualCosineOfSigns : kUsualCosineOfTopK);
  const double coherence_limit = FullRate(workers, 100) * std::pow(usual_coherence / coherence, 2);
  return static_cast<float>(
      std::max(std::min({FullRate(workers, annealed), density_limit, coherence_limit}), 1.0));
}

float OuterRule::ClosingDecay(const Codec& codec, absl::Span<const int64_t> samples,
                              int annealed) const {
  return adaptive_ ? 1 / Rate(codec, samples, annealed, /*coherence=*/1) : 1;
}

int AnnealedPercent(double share) {
  return share < 1 ? static_cast<int>(std::lround(100 * (1 - std::max(share, 0.0)))) : 0;
}

}  // namespace tandem
