#include "common/aggregate/hop_sum.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "common/aggregate/reducer.h"
#include "common/base/status.h"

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
                    push.payload(), push.divisor());
    // Not InvalidArgument, which would blame whoever sent the last input.
    if (!added.ok()) {
      return absl::DataLossError(absl::StrCat("a sum from worker ", plan.workers(rank).name(),
                                              " is malformed: ", added.message()));
    }
    total.set_samples(total.samples() + push.samples());
    if (push.has_piece()) continue;
    total.set_kept(JoinKept(total.kept(), push.kept()));
    total.set_raw(total.raw() || push.raw());
    total.set_awaits_all(total.awaits_all() || push.awaits_all());
    AddShares(push, rank, now - input.arrived, total);
  }
  if (total.samples() == 0) return total;

  const bool feeds_back = residual != nullptr && !recipe.codec.lossless();
  std::vector<float> scratch;
  std::vector<float>& values = feeds_back ? *residual : scratch;
  values.resize(recipe.size);
  reducer.AddSumTo(values.data(),
                   static_cast<double>(recipe.divisor > 0 ? recipe.divisor : total.samples()));
  RETURN_IF_ERROR(CheckSum(values, total.round()));
  total.set_payload(recipe.codec.For(total.raw())
                        .Keeping(total.kept())
                        .Pack(absl::MakeSpan(values), recipe.seed, feeds_back));
  return total;
}

}  // namespace tandem
