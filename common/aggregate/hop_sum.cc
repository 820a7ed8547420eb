#include "common/aggregate/hop_sum.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "kernels/cpu/vector_kernels.h"

namespace tandem {
namespace {

// Lists in `total` the workers behind `push`, which came from `rank` and has waited for `seconds`.
void AddShares(const Push& push, int rank, double seconds, Push& total) {
  for (Push::Share& share : SharesOf(rank, push)) {
    if (push.kept() > 0) share.set_held_seconds(share.held_seconds() + static_cast<float>(seconds));
    *total.add_shares() = std::move(share);
  }
}

}  // namespace

absl::StatusOr<Push> SumAtHop(const Plan& plan, const std::map<int, HopInput>& inputs,
                              const HopRecipe& recipe, std::vector<float>* residual, double now) {
  const Push& first = inputs.begin()->second.push;
  Push total;
  total.set_round(first.round());
  total.set_chunk(first.chunk());
  if (first.has_piece()) total.set_piece(first.piece());
  total.set_divisor(recipe.divisor);
  total.set_raw(recipe.raw);
  const auto count = static_cast<int>(inputs.size());
  Reducer reducer(recipe.size, count, count);
  int place = 0;
  for (const auto& [rank, input] : inputs) {
    const Push& push = input.push;
    const absl::Status added =
        reducer.Add(place++, push.samples(), recipe.codec.For(push.raw()).Keeping(push.kept()),
                    push.payload(), push.divisor(), push.coherence());
    // Not InvalidArgument, which would blame whoever sent the last input.
    if (!added.ok()) {
      return absl::DataLossError(absl::StrCat("a sum from worker ", plan.workers(rank).name(),
                                              " is malformed: ", added.message()));
    }
    total.set_samples(total.samples() + push.samples());
    if (push.has_piece()) continue;
    total.set_kept(JoinKept(total.kept(), push.kept()));
    total.set_annealed(place == 1 ? push.annealed() : std::min(total.annealed(), push.annealed()));
    total.set_raw(total.raw() || push.raw());
    total.set_awaits_all(total.awaits_all() || push.awaits_all());
    AddShares(push, rank, now - input.arrived, total);
  }
  if (total.samples() == 0) return total;

  const bool feeds_back = residual != nullptr && !recipe.codec.lossless();
  std::vector<float> scratch;
  std::vector<float>& values = feeds_back ? *residual : scratch;
  values.resize(recipe.size);
  const Codec codec =
      recipe.codec.For(total.raw()).Keeping(total.kept()).InRound(total.round() / Fragments(plan));
  if (const float decay = recipe.rule.SumDecay(codec); feeds_back && decay < 1)
    cpu::RunVectorized(ops::Decay{values.data(), decay, recipe.size});
  const auto divisor = static_cast<double>(recipe.divisor > 0 ? recipe.divisor : total.samples());
  if (recipe.rule.adaptive() && recipe.codec.sparse()) {
    const Reducer::Sum sum = reducer.TakeSum(divisor);
    total.set_coherence(static_cast<float>(sum.coherence));
    cpu::RunVectorized(
        ops::AddScaled{values.data(), values.data(), sum.values.data(), 1, recipe.size});
  } else {
    reducer.AddSumTo(values.data(), divisor);
  }
  RETURN_IF_ERROR(CheckSum(values, total.round()));
  total.set_payload(codec.Pack(absl::MakeSpan(values), recipe.seed, feeds_back));
  return total;
}

}  // namespace tandem
