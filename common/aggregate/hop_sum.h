// What a relay, or a worker on the way to an owner, does with the pushes that meet there: it
// decodes them, adds them and encodes the result as one push.
#pragma once

#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "common/aggregate/outer_rule.h"
#include "common/codec/codec.h"
#include "proto/data.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

struct HopInput {
  Push push;
  // In seconds.
  double arrived;
};

struct HopRecipe {
  // The values in each push.
  int size;
  Codec codec;
  // As in Push: the result is the weighted sum divided by this, or with 0 the weighted mean.
  int64_t divisor;
  uint64_t seed;
  // For the decay of the residual.
  OuterRule rule;
  // The result is fp32 whatever the codec.
  bool raw = false;
};

// `inputs` are by the sender's rank in `plan`, and are all of one round and chunk. What a lossy
// codec fails to carry is kept in `residual` for the next sum, or dropped if that is null.
absl::StatusOr<Push> SumAtHop(const Plan& plan, const std::map<int, HopInput>& inputs,
                              const HopRecipe& recipe, std::vector<float>* residual, double now);

}  // namespace tandem
