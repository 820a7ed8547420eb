// Muon on a GPT of the zoo against torch.optim.Muon and AdamW, from the file of make_muon.py.

#include <cmath>

#include "common/layout/layout.h"
#include "common/optim/optimizer.h"
#include "kernels/cpu/cpu_device.h"
#include "tests/support/expect.h"
#include "worker/data/examples.h"
#include "worker/models/weights.h"
#include "worker/models/zoo.h"

namespace tandem {
namespace {

TEST(Muon, StepsAsPyTorchDoes) {
  const SafetensorsFile file =
      SafetensorsFile::Open("tests/golden/pytorch/muon.safetensors").value();
  const auto device = NewCpuDevice(2);
  Arena arena(device.get());
  const DataShape shape = ShapeOf(file.card->schema(), file.card->model().gpt().context()).value();
  const Layout layout = NewModel(file.card->model(), shape, {arena, 1}).value()->layout();
  const auto read = [&](const std::string& prefix) {
    std::vector<float> values;
    for (const Layout::Tensor& tensor : layout.tensors())
      std::ranges::copy(file.Read(prefix + tensor.name()).value(), std::back_inserter(values));
    return values;
  };

  Optimizer optimizer(Parse<Job>(R"(optimizer {
                        learning_rate: 0.05
                        muon {
                          momentum: 0.8 weight_decay: 0.5
                          adamw { beta1: 0.7 beta2: 0.95 weight_decay: 0.2 }
                        }
                      })"),
                      layout, ops::DType::kFp32, arena);
  const std::vector<float> before = read("");
  std::vector<float> weights = before;
  for (int step = 0; step < 3; ++step) {
    ASSERT_OK(optimizer.Step(weights.data(), read(absl::StrCat("case.gradient", step, ".")).data(),
                             step, 3));
  }

  const std::vector<float> after = read("case.after.");
  int64_t at = 0;
  for (const Layout::Tensor& tensor : layout.tensors()) {
    double error = 0;
    double change = 0;
    for (const int64_t end = at + TensorSize(tensor); at < end; ++at) {
      error = std::hypot(error, weights[at] - after[at]);
      change = std::hypot(change, after[at] - before[at]);
    }
    // PyTorch's iterations are in bf16.
    EXPECT_LT(error / change, tensor.hidden() ? 0.02 : 1e-5) << tensor.name();
  }
}

}  // namespace
}  // namespace tandem
