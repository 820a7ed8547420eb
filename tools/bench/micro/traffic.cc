// `tandem bench traffic`.

#include <iostream>
#include <map>
#include <string>
#include <variant>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "common/placement/plan.h"
#include "kernels/dry_device.h"
#include "tools/bench/benchmarks.h"
#include "tools/bench/micro/op_traffic.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"
#include "worker/learner/loss_tracker.h"
#include "worker/learner/whole_state.h"
#include "worker/models/zoo.h"

namespace tandem {
namespace {

struct Totals {
  void Add(const ops::Op& op) {
    if (const auto* gemm = std::get_if<ops::Gemm>(&op)) {
      ++products;
      aligned += IsAligned(*gemm) ? 1 : 0;
      ops::FinishGemm(*gemm, ops::ProductWithBias(*gemm),
                      [this](const ops::Op& rest) { unfused += TrafficOf(rest).bytes; });
    } else if (const OpTraffic traffic = TrafficOf(op); traffic.bytes > 0) {
      by_kind[traffic.kind] += traffic.bytes;
    }
  }

  std::map<std::string, int64_t> by_kind;
  // What the products' epilogues would move as ops of their own.
  int64_t unfused = 0;
  int products = 0;
  int aligned = 0;
};

std::string Gigabytes(int64_t bytes) {
  return absl::StrFormat("%.3f", static_cast<double>(bytes) / 1e9);
}

}  // namespace

absl::Status BenchTraffic(const Flags& flags) {
  ASSIGN_OR_RETURN(const LocalJob local, LocalJob::Load(flags));
  const Job& job = local.job;
  const DataShape shape = local.data.shape;
  if (shape.sparse()) return Invalid("a dry run needs dense rows, images or text");
  Totals totals;
  DryDevice device([&](const ops::Op& op) { totals.Add(op); });
  Arena activations(&device);
  const int rows = RowsAtOnce(job);
  ASSIGN_OR_RETURN(
      const std::unique_ptr<Model> model,
      NewModel(job.model(), shape,
               {activations, rows,
                job.precision() == Job::BF16 ? ops::DType::kBf16 : ops::DType::kFp32}));
  Arena rest(&device);
  LossTracker scores(local.data.schema, shape, rows, rest);
  const int64_t labels = int64_t{rows} * shape.labels();
  const Batch batch{{rows, rest.New<float>(int64_t{rows} * shape.features),
                     rest.New<int32_t>(labels), nullptr, shape.labels()},
                    rest.New<int32_t>(labels),
                    rest.New<float>(labels)};
  WholeState state(job, *model, &device);
  RETURN_IF_ERROR(state.Step([&](ParameterView& view) {
    Pass pass{device, view, /*training=*/true};
    const absl::Status begun = view.BeginPass();
    model->Forward(pass, batch.input,
                   [&](const Outputs& outputs) { scores.Score(outputs, batch); });
    model->Backward(pass);
    return begun;
  }));
  RETURN_IF_ERROR(state.Apply(0, 1));

  Rows table = {{"OPS OTHER THAN PRODUCTS", "GB READ AND WRITTEN"}};
  int64_t sum = 0;
  for (const auto& [kind, bytes] : totals.by_kind) {
    table.push_back({kind, Gigabytes(bytes)});
    sum += bytes;
  }
  table.push_back({"all", Gigabytes(sum)});
  table.push_back(
      {"all, if GELU and the biases' gradients are not fused", Gigabytes(sum + totals.unfused)});
  std::cout << FormatTable(table) << "\nActivations take " << Gigabytes(activations.bytes())
            << " GB, and the weights with their gradient and optimizer " << Gigabytes(state.bytes())
            << " GB.\n"
            << totals.aligned << " of " << totals.products
            << " matrix products are aligned to 16 bytes.\n";
  return absl::OkStatus();
}

}  // namespace tandem
