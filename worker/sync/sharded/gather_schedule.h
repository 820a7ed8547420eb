// The order in which a pass needs a model's tensors, and where each is put meanwhile. It comes from
// a dry run, so no model has to say anything about sharding.
#pragma once

#include <cstdint>
#include <vector>

#include "worker/nn/model.h"

namespace tandem {

// Places are offsets in one pool of floats.
struct GatherSchedule {
  // Tensors that lie end to end and travel together: about one layer. Statistics are in none.
  struct Unit {
    int64_t offset = 0;
    int64_t size = 0;
    int tensors = 0;
    int64_t gradient_place = 0;
  };
  // One stay of a unit's values.
  struct Visit {
    int unit;
    int64_t place;
  };
  // One call of ParameterView::Values.
  struct Read {
    int tensor;
    int visit;
  };

  // By tensor.
  std::vector<int64_t> offsets;
  std::vector<int> unit_of;

  std::vector<Unit> units;
  std::vector<Visit> visits;
  std::vector<Read> reads;
  // A test makes only the first so many visits.
  int forward_visits = 0;
  int64_t pool_size = 0;
  // The type in which products read the values.
  ops::DType operand_type = ops::DType::kFp32;
};

GatherSchedule TraceModel(Model& model);

}  // namespace tandem
