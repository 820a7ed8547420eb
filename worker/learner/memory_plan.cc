#include "worker/learner/memory_plan.h"

#include <memory>
#include <string>

#include "common/base/status.h"
#include "common/layout/layout.h"
#include "common/placement/plan.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/dry_device.h"
#include "spdlog/spdlog.h"
#include "worker/learner/whole_state.h"
#include "worker/models/zoo.h"

namespace tandem {
namespace {

struct Bytes {
  // Of the model and, unless the job is sharded, its state.
  int64_t certain;
  // What a DenseSync may take besides, once the job has a plan.
  int64_t for_rounds;
};

absl::StatusOr<Bytes> CountBytes(const Job& job, const JobData& data, const Activations& like,
                                 bool recompute) {
  DryDevice device;
  device.SetSharesHostMemory(like.arena.device().SharesHostMemory());
  Arena arena(&device);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Model> model,
      NewModel(data.model.value_or(job.model()), data.shape,
               {arena, like.rows, like.type, like.purpose, like.frozen_type, recompute}));
  if (job.plan().sharded()) return Bytes{arena.bytes(), 0};
  return Bytes{arena.bytes() + WholeState(job, *model, &device).bytes(),
               3 * int64_t{sizeof(float)} * ParameterCount(model->layout())};
}

// The host's memory is asked for only if it seems short, since an allocation there is slow.
absl::Status CheckRoom(Device& device, int64_t bytes) {
  if (device.SharesHostMemory() && static_cast<size_t>(bytes) <= cpu::AvailableBytes())
    return absl::OkStatus();
  Arena trial(&device);
  trial.New<char>(bytes);
  return trial.status();
}

}  // namespace

absl::StatusOr<bool> ChooseRecomputation(const Job& job, const JobData& data,
                                         const Activations& activations) {
  if (!job.model().has_llama()) return false;
  Device& device = activations.arena.device();
  bool recompute = job.recompute();
  // The workers of a sharded job must all make the same passes.
  if (!job.has_recompute() && !job.plan().sharded()) {
    ASSIGN_OR_RETURN(const Bytes bytes, CountBytes(job, data, activations, /*recompute=*/false));
    if (CheckRoom(device, bytes.certain + bytes.for_rounds).ok()) return false;
    spdlog::warn("memory is short, so activations are computed again in the backward pass");
    recompute = true;
  }
  ASSIGN_OR_RETURN(const Bytes bytes, CountBytes(job, data, activations, recompute));
  RETURN_IF_ERROR(WithMemoryAdvice(job, CheckRoom(device, bytes.certain)));
  return recompute;
}

absl::Status WithMemoryAdvice(const Job& job, const absl::Status& status) {
  if (!job.model().has_llama() || !absl::IsResourceExhausted(status)) return status;
  const bool full = !job.model().llama().has_lora();
  std::string text =
      absl::StrCat(status.message(), ". These settings help: a lower model.llama.context");
  if (RowsAtOnce(job) > 1) text += "; a lower batch_size, or a higher accumulation";
  if (!job.recompute() && (job.has_recompute() || job.plan().sharded()))
    text += "; recompute: true";
  if (job.precision() != Job::BF16) text += "; precision: BF16, where the device has it";
  if (full && !job.init().empty()) text += "; model.llama.lora, which trains few parameters";
  if (full && !job.plan().sharded())
    text += "; plan.sharded, which divides the state among workers";
  return absl::ResourceExhaustedError(text);
}

}  // namespace tandem
