#include "worker/sync/sharded/gather_schedule.h"

#include <algorithm>
#include <map>
#include <utility>

#include "common/layout/layout.h"
#include "kernels/dry_device.h"

namespace tandem {
namespace {

// One op may read two units, as an embedding does its tokens and its positions.
constexpr size_t kUnitsAtOnce = 2;

// A unit ends only before a matrix, so that a layer's bias and norm stay with their weight.
GatherSchedule CutUnits(const Layout& layout) {
  GatherSchedule trip{.offsets = TensorOffsets(layout)};
  const int64_t smallest = std::max<int64_t>(kChunkAlignment, ParameterCount(layout) / 256);
  for (int i = 0; i < layout.tensors_size(); ++i) {
    const Layout::Tensor& tensor = layout.tensors(i);
    if (tensor.statistic()) {
      trip.unit_of.push_back(-1);
      continue;
    }
    if (trip.units.empty() || (tensor.shape_size() > 1 && trip.units.back().size >= smallest))
      trip.units.push_back({trip.offsets[i]});
    trip.units.back().size += TensorSize(tensor);
    ++trip.units.back().tensors;
    trip.unit_of.push_back(static_cast<int>(trip.units.size()) - 1);
  }
  return trip;
}

class Tracer final : public ParameterView {
 public:
  explicit Tracer(GatherSchedule* trip) : trip_(trip) {}

  absl::Status BeginPass() override { return absl::OkStatus(); }
  ops::ConstTensor Operand(int tensor) override { return Values(tensor); }

  const float* Values(int tensor) override {
    const int unit = trip_->unit_of[tensor];
    if (unit < 0) return nullptr;
    const auto stay =
        std::ranges::find(present_, unit, [this](int visit) { return trip_->visits[visit].unit; });
    if (stay != present_.end()) {
      std::rotate(stay, stay + 1, present_.end());
    } else {
      if (present_.size() == kUnitsAtOnce) {
        taken_.erase(trip_->visits[present_.front()].place);
        present_.erase(present_.begin());
      }
      present_.push_back(static_cast<int>(trip_->visits.size()));
      trip_->visits.push_back({unit, TakePlace(unit)});
    }
    trip_->reads.push_back({tensor, present_.back()});
    return nullptr;
  }

  float* Gradient(int tensor) override {
    const int unit = trip_->unit_of[tensor];
    if (done_.emplace(unit, 0).second) trip_->units[unit].gradient_place = TakePlace(unit);
    return nullptr;
  }

  float* Statistic(int /*tensor*/) override { return nullptr; }

  void GradientDone(int tensor) override {
    const int unit = trip_->unit_of[tensor];
    if (++done_[unit] == trip_->units[unit].tensors)
      taken_.erase(trip_->units[unit].gradient_place);
  }

 private:
  // The first gap that is large enough.
  int64_t TakePlace(int unit) {
    const int64_t size = ops::DivideUp<int64_t>(trip_->units[unit].size, 64) * 64;
    int64_t place = 0;
    for (const auto& [start, end] : taken_) {
      if (start - place >= size) break;
      place = end;
    }
    taken_[place] = place + size;
    trip_->pool_size = std::max(trip_->pool_size, place + size);
    return place;
  }

  GatherSchedule* trip_;
  // The visits under way, the last one read at the back.
  std::vector<int> present_;
  // By unit: its tensors whose gradients are complete.
  std::map<int, int> done_;
  // The starts and ends of the places in use.
  std::map<int64_t, int64_t> taken_;
};

}  // namespace

GatherSchedule TraceModel(Model& model) {
  GatherSchedule trip = CutUnits(model.layout());
  trip.operand_type = model.type();
  DryDevice device;
  Tracer tracer(&trip);
  Pass pass{device, tracer, /*training=*/true};
  model.Forward(pass, {.rows = 1}, [](const Outputs&) {});
  trip.forward_visits = static_cast<int>(trip.visits.size());
  model.Backward(pass);
  return trip;
}

}  // namespace tandem
