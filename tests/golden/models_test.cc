// Every model against PyTorch, from the files of make_pytorch.py, and against finite differences.

#include <array>
#include <cmath>
#include <numeric>

#include "common/layout/layout.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"
#include "tests/support/expect.h"
#include "worker/data/examples.h"
#include "worker/learner/loss_tracker.h"
#include "worker/models/weights.h"
#include "worker/models/zoo.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;
constexpr int kRows = 5;

// A golden file's model and batch on a device.
class Bench {
 public:
  Bench(const std::string& name, std::unique_ptr<Device> device, const std::string& changes = "",
        ops::DType type = ops::DType::kFp32)
      : file(SafetensorsFile::Open("tests/golden/pytorch/" + name + ".safetensors").value()),
        device_(std::move(device)),
        arena_(device_.get()) {
    ModelConfig config = file.card->model();
    MergeText(changes, config);
    shape_ = ShapeOf(file.card->schema(), config.gpt().context()).value();
    model = NewModel(config, shape_, {arena_, kRows, type}).value();
    if (type != ops::DType::kFp32) rounded_ = arena_.NewTensor(type, ValueCount(model->layout()));
    weights = arena_.New<float>(ValueCount(model->layout()));
    gradient = arena_.New<float>(ValueCount(model->layout()));
    EXPECT_OK(LoadWeights(model->layout(), file, {"case."}, CopyingTo(*device_, weights)));
    const Floats inputs = Expected("inputs");
    const Floats labels = Expected("labels");
    batch_ = {{kRows, Upload(inputs), Upload(std::vector<int32_t>(inputs.begin(), inputs.end())),
               nullptr, shape_.labels()},
              Upload(std::vector<int32_t>(labels.begin(), labels.end())),
              Upload(labels),
              std::ssize(labels),
              static_cast<float>(labels.size())};
  }

  // Gives the same batch as sparse rows.
  void Scatter() {
    std::vector<int32_t> indices;
    std::vector<int32_t> offsets = {0};
    for (int row = 0; row < kRows; ++row) {
      for (int i = 0; i < shape_.features; ++i) indices.push_back(i);
      offsets.push_back(static_cast<int32_t>(indices.size()));
    }
    batch_.input.indices = Upload(indices);
    batch_.input.offsets = Upload(offsets);
  }

  // Returns the loss. Training finds the gradient too.
  double Run(bool training) {
    FlatView view(model->layout(), weights, gradient, {device_.get(), rounded_});
    EXPECT_OK(view.BeginPass());
    Pass pass{*device_, view, training, Upload(std::vector<ops::PassState>{{7, 1}})};
    LossTracker loss_tracker(file.card->schema(), shape_, kRows, arena_);
    outputs.clear();
    model->Forward(pass, batch_.input, [&](const Outputs& block) {
      float* exact = arena_.New<float>(block.rows * block.width);
      device_->Run(ops::Cast{block.values, exact, block.rows * block.width});
      for (int row = 0; row < block.rows; ++row)
        std::ranges::copy(Download(exact + row * block.width, model->outputs()),
                          std::back_inserter(outputs));
      loss_tracker.Score(block, batch_);
    });
    if (training) model->Backward(pass);
    const LossTracker::Totals totals = loss_tracker.Take().value();
    return totals.loss / static_cast<double>(totals.count);
  }

  Floats Expected(const std::string& name) const { return file.Read("case." + name).value(); }
  Floats Download(const float* data, int64_t n) {
    Floats values(n);
    EXPECT_OK(CopyToHost(*device_, values.data(), data, 4 * n));
    return values;
  }

  const SafetensorsFile file;
  std::unique_ptr<Model> model;
  float* weights;
  float* gradient;
  Floats outputs;

 private:
  template <typename T>
  const T* Upload(const std::vector<T>& values) {
    T* data = arena_.New<T>(std::ssize(values));
    EXPECT_OK(CopyToDevice(*device_, data, values.data(), values.size() * sizeof(T)));
    return data;
  }

  std::unique_ptr<Device> device_;
  Arena arena_;
  DataShape shape_;
  Batch batch_{};
  ops::Tensor rounded_;
};

// The largest difference, as a share of the tensor's largest magnitude.
double Error(const Floats& actual, const Floats& expected) {
  EXPECT_EQ(actual.size(), expected.size());
  double error = 0;
  for (size_t i = 0; i < actual.size(); ++i) {
    const double difference = std::abs(actual[i] - expected[i]);
    if (!(difference <= error)) error = difference;
  }
  return error / ops::LargestMagnitude(expected.data(), std::ssize(expected));
}

double ErrorAgainstPyTorch(Bench& bench) {
  double worst = 0;
  const auto compare = [&](const Floats& actual, const std::string& name) {
    const double error = Error(actual, bench.Expected(name));
    EXPECT_LT(error, 1e-4) << name;
    worst = std::max(worst, error);
  };
  compare({static_cast<float>(bench.Run(/*training=*/true))}, "loss");
  compare(bench.outputs, "outputs");
  const Layout& layout = bench.model->layout();
  const std::vector<int64_t> offsets = TensorOffsets(layout);
  for (int i = 0; i < layout.tensors_size(); ++i) {
    const Layout::Tensor& tensor = layout.tensors(i);
    compare(bench.Download((tensor.statistic() ? bench.weights : bench.gradient) + offsets[i],
                           TensorSize(tensor)),
            (tensor.statistic() ? "after." : "gradient.") + tensor.name());
  }
  bench.Run(/*training=*/false);
  compare(bench.outputs, "test_outputs");
  return worst;
}

// Along each tensor's gradient, the loss's slope must be that gradient's length. A ReLU's kink
// inside a step spoils it, so the best of a few steps, to either side, counts.
void ExpectSlopes(Bench& bench) {
  bench.Run(/*training=*/true);
  const Layout& layout = bench.model->layout();
  const Floats gradient = bench.Download(bench.gradient, ParameterCount(layout));
  const Floats start = bench.Download(bench.weights, ParameterCount(layout));
  const std::vector<int64_t> offsets = TensorOffsets(layout);
  for (int index = 0; index < layout.tensors_size(); ++index) {
    if (layout.tensors(index).statistic()) continue;
    const int64_t end = offsets[index] + TensorSize(layout.tensors(index));
    double length = 0;
    for (int64_t i = offsets[index]; i < end; ++i) length = std::hypot(length, gradient[i]);
    const auto loss_at = [&](double step) {
      for (int64_t i = offsets[index]; i < end; ++i)
        bench.weights[i] = static_cast<float>(start[i] + step * gradient[i] / length);
      return bench.Run(/*training=*/true);
    };
    double error = INFINITY;
    const double here = loss_at(0);
    for (int halvings = 0; halvings < 10; ++halvings) {
      const double step = std::ldexp(1e-2, -halvings);
      const double up = (loss_at(step) - here) / step;
      const double down = (here - loss_at(-step)) / step;
      for (const double slope : {up, down, (up + down) / 2})
        error = std::min(error, std::abs(slope / length - 1));
    }
    loss_at(0);
    EXPECT_LT(error, 0.02) << layout.tensors(index).name();
  }
}

using Models = testing::TestWithParam<const char*>;

TEST_P(Models, MatchPyTorch) {
  Bench cpu(GetParam(), NewCpuDevice(2));
  RecordProperty("largest_error", absl::StrCat(ErrorAgainstPyTorch(cpu)));
  Bench strict(GetParam(), NewStrictDevice());
  ErrorAgainstPyTorch(strict);
}

// Rounding can put a ReLU on the other side of its kink, so the gradient is compared as a whole.
// On these tiny ResNets, PyTorch's own autocast gives cosines of 0.91 and 0.95.
TEST_P(Models, InBf16StayNearPyTorch) {
  std::array<std::unique_ptr<Device>, 2> devices = {NewCpuDevice(2), NewStrictDevice()};
  for (std::unique_ptr<Device>& device : devices) {
    Bench bench(GetParam(), std::move(device), "", ops::DType::kBf16);
    EXPECT_NEAR(bench.Run(/*training=*/true) / bench.Expected("loss")[0], 1, 0.02);
    const double error = Error(bench.outputs, bench.Expected("outputs"));
    EXPECT_LT(error, 0.1);
    EXPECT_GT(error, 1e-5) << "nothing was rounded";
    const Layout& layout = bench.model->layout();
    const Floats actual = bench.Download(bench.gradient, ParameterCount(layout));
    Floats expected;
    for (const Layout::Tensor& tensor : layout.tensors()) {
      if (!tensor.statistic())
        std::ranges::copy(bench.Expected("gradient." + tensor.name()),
                          std::back_inserter(expected));
    }
    const auto dot = [](const Floats& a, const Floats& b) {
      return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
    };
    const double cosine =
        dot(actual, expected) / std::sqrt(dot(actual, actual) * dot(expected, expected));
    EXPECT_GT(cosine, std::string(GetParam()).starts_with("resnet") ? 0.85 : 0.995);
    EXPECT_NEAR(std::sqrt(dot(actual, actual) / dot(expected, expected)), 1, 0.1);
  }
}

TEST_P(Models, MatchFiniteDifferences) {
  Bench bench(GetParam(), NewCpuDevice(1));
  ExpectSlopes(bench);
}

INSTANTIATE_TEST_SUITE_P(Zoo, Models,
                         testing::Values("logistic", "softmax", "least_squares", "mlp", "cnn",
                                         "resnet18_small", "resnet18_large", "gpt"),
                         [](const auto& info) { return info.param; });

TEST(SparseInput, MatchesPyTorch) {
  for (const char* name : {"logistic", "mlp"}) {
    Bench bench(name, NewStrictDevice());
    bench.Scatter();
    ErrorAgainstPyTorch(bench);
  }
}

TEST(Dropout, ActsOnlyInTrainingAndHasTheRightGradient) {
  Bench bench("gpt", NewCpuDevice(1), "gpt { dropout: 0.3 }");
  ExpectSlopes(bench);
  EXPECT_GT(Error(bench.outputs, bench.Expected("outputs")), 0.1);
  bench.Run(/*training=*/false);
  EXPECT_LT(Error(bench.outputs, bench.Expected("outputs")), 1e-4);
}

}  // namespace
}  // namespace tandem
