// cuDNN's convolutions on channels-last images, and kernels/cuda/sdpa.h.

#include <cudnn.h>

#include <array>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/cuda/emulator/emulator.h"
#include "kernels/cuda/sdpa.h"

namespace {

// [count, height, width, channels]
struct Images {
  int64_t Size() const { return int64_t{count} * height * width * channels; }
  int64_t At(int64_t image, int y, int x) const {
    return ((image * height + y) * width + x) * channels;
  }

  tandem::ops::DType type;
  int count, channels, height, width;
};

}  // namespace

// NOLINTBEGIN(readability-identifier-naming): cuDNN's headers declare these names.
struct cudnnContext {
  cudaStream_t stream;
};
struct cudnnTensorStruct : Images {};
struct cudnnFilterStruct : Images {};
struct cudnnConvolutionStruct {
  int padding;
  int stride;
  cudnnMathType_t math;
};
// NOLINTEND(readability-identifier-naming)

namespace tandem::emulator {
namespace {

constexpr size_t kWorkspace = 3000;

// The ranking starts with two algorithms that Tandem must pass over. Running one ends the process.
enum Algorithm : uint8_t { kNotRepeatable, kRoundsToHalf, kSound };

template <typename Choice>
cudnnStatus_t Rank(cudnnConvolutionDescriptor_t convolution, int* count, Choice* ranked) {
  *count = 3;
  for (const Algorithm algorithm : {kNotRepeatable, kRoundsToHalf, kSound}) {
    ranked[algorithm] = {
        .algo = static_cast<decltype(Choice::algo)>(algorithm),
        .determinism = algorithm == kNotRepeatable ? CUDNN_NON_DETERMINISTIC : CUDNN_DETERMINISTIC,
        .mathType =
            algorithm == kRoundsToHalf ? CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION : convolution->math};
  }
  return CUDNN_STATUS_SUCCESS;
}

// Each pass computes one of the input, the filter and the output from the other two.
enum Role : uint8_t { kInput, kFilter, kOutput };

struct Convolution {
  void Run() const {
    const auto& [x, w, y] = shapes;
    const auto other = [&](int step) { return (result + step) % 3; };
    const ops::ConstTensor first(data[other(1)], x.type);
    const ops::ConstTensor second(data[other(2)], x.type);
    std::vector<float> sums(shapes[result].Size());
    for (int64_t pixel = 0; pixel < y.Size() / y.channels; ++pixel) {
      for (int tap = 0; tap < w.height * w.width; ++tap) {
        const auto row =
            static_cast<int>(pixel / y.width % y.height) * how.stride - how.padding + tap / w.width;
        const auto column =
            static_cast<int>(pixel % y.width) * how.stride - how.padding + tap % w.width;
        if (row < 0 || column < 0 || row >= x.height || column >= x.width) continue;
        for (int out = 0; out < y.channels; ++out) {
          for (int in = 0; in < x.channels; ++in) {
            const std::array at = {x.At(pixel / y.width / y.height, row, column) + in,
                                   w.At(out, 0, tap) + in, pixel * y.channels + out};
            sums[at[result]] += first[at[other(1)]] * second[at[other(2)]];
          }
        }
      }
    }
    const ops::Tensor written(const_cast<void*>(data[result]), x.type);
    for (int64_t i = 0; i < std::ssize(sums); ++i) written.Set(i, sums[i]);
  }

  cudnnStatus_t Queue(cudnnHandle_t handle, int algorithm, void* workspace, size_t bytes) const {
    const auto& [x, w, y] = shapes;
    const auto side = [&](int in, int filter) {
      return 1 + (in + 2 * how.padding - filter) / how.stride;
    };
    Require(x.channels == w.channels && y.channels == w.count && x.count == y.count &&
                y.height == side(x.height, w.height) && y.width == side(x.width, w.width) &&
                x.type == w.type && x.type == y.type,
            "the sizes and types of a convolution must agree");
    Require(algorithm == kSound, "a convolution must repeat, at the precision that was asked for");
    Require(bytes >= kWorkspace && IsOnDevice(workspace, bytes),
            "a convolution needs its workspace");
    for (const Role role : {kInput, kFilter, kOutput}) {
      Require(IsOnDevice(data[role], shapes[role].Size() * ops::SizeOf(x.type)),
              "a convolution's tensors must lie on the device");
    }
    QueueLaunch(handle->stream, [*this] { Run(); });
    return CUDNN_STATUS_SUCCESS;
  }

  Role result;
  std::array<Images, 3> shapes;
  std::array<const void*, 3> data;
  cudnnConvolutionStruct how;
};

cudnnStatus_t Describe(Images& images, cudnnTensorFormat_t format, cudnnDataType_t type, int count,
                       int channels, int height, int width) {
  Require(format == CUDNN_TENSOR_NHWC, "only channels-last images are emulated");
  images = {type == CUDNN_DATA_BFLOAT16 ? ops::DType::kBf16 : ops::DType::kFp32, count, channels,
            height, width};
  return CUDNN_STATUS_SUCCESS;
}

// Runs the ops' definition. Its dropout masks come from the seed in the scratch space, as cuDNN's
// do.
class EmulatedSdpa final : public cuda::Sdpa {
 public:
  EmulatedSdpa(cudaStream_t stream, bool documents) : stream_(stream), documents_(documents) {}

  size_t workspace_bytes() const override { return kWorkspace; }
  absl::Status Run(const ops::Attention& op, const Scratch& scratch) override {
    if (settings().idle != 0) counts().attended.push_back({op.qkv.data, op.y.data, op.log_sums});
    return Queue(op, scratch, [](ops::Attention& own) -> auto& { return own; });
  }
  absl::Status Run(const ops::AttentionBackward& op, const Scratch& scratch) override {
    return Queue(op, scratch, [](ops::AttentionBackward& own) -> auto& { return own.forward; });
  }

 private:
  // As cuDNN does, this learns of the documents only from the bias.
  static std::vector<int32_t> PositionsOf(const ops::Bf16* bias, const ops::AttentionShape& s) {
    std::vector<int32_t> positions;
    for (int64_t token = 0; token < s.Tokens(); ++token) {
      const ops::Bf16* row = bias + token * s.length;
      const auto seen = std::count_if(row, row + token % s.length,
                                      [](ops::Bf16 value) { return ops::Widen(value) == 0; });
      positions.push_back(static_cast<int32_t>(seen));
    }
    return positions;
  }

  template <typename Op>
  absl::Status Queue(const Op& op, const Scratch& scratch, auto forward_of) {
    Require(IsOnDevice(scratch.workspace, kWorkspace), "attention needs its workspace");
    QueueLaunch(stream_, [=, documents = documents_] {
      Op own = op;
      ops::PassState generator{};
      ops::DropoutMask& mask = forward_of(own).dropout;
      if (mask.rate > 0) generator.seed = *scratch.seed + *scratch.offset;
      mask = {mask.rate, 0, &generator};
      std::vector<int32_t> positions;
      if (documents) positions = PositionsOf(scratch.bias, forward_of(own).shape);
      forward_of(own).positions = documents ? positions.data() : nullptr;
      for (int64_t unit = 0; unit < Items(own); ++unit) Apply(own, unit);
    });
    return absl::OkStatus();
  }

  cudaStream_t stream_;
  bool documents_;
};

}  // namespace

using TensorHandle = cudnnTensorDescriptor_t;
using FilterHandle = cudnnFilterDescriptor_t;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)
extern "C" {

const char* cudnnGetErrorString(cudnnStatus_t /*status*/) { return "not supported"; }

#define TANDEM_CREATE_AND_DESTROY(Name, Struct)      \
  cudnnStatus_t cudnnCreate##Name(Struct** handle) { \
    *handle = new Struct{};                          \
    return CUDNN_STATUS_SUCCESS;                     \
  }                                                  \
  cudnnStatus_t cudnnDestroy##Name(Struct* handle) { \
    delete handle;                                   \
    return CUDNN_STATUS_SUCCESS;                     \
  }

TANDEM_CREATE_AND_DESTROY(, cudnnContext)
TANDEM_CREATE_AND_DESTROY(TensorDescriptor, cudnnTensorStruct)
TANDEM_CREATE_AND_DESTROY(FilterDescriptor, cudnnFilterStruct)
TANDEM_CREATE_AND_DESTROY(ConvolutionDescriptor, cudnnConvolutionStruct)

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) {
  handle->stream = stream;
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetTensor4dDescriptor(TensorHandle tensor, cudnnTensorFormat_t format,
                                         cudnnDataType_t type, int n, int c, int h, int w) {
  return Describe(*tensor, format, type, n, c, h, w);
}

cudnnStatus_t cudnnSetFilter4dDescriptor(FilterHandle filter, cudnnDataType_t type,
                                         cudnnTensorFormat_t format, int k, int c, int h, int w) {
  return Describe(*filter, format, type, k, c, h, w);
}

cudnnStatus_t cudnnSetConvolution2dDescriptor(cudnnConvolutionDescriptor_t convolution, int padding,
                                              int padding_across, int stride, int stride_across,
                                              int dilation, int dilation_across,
                                              cudnnConvolutionMode_t mode, cudnnDataType_t sums) {
  Require(padding == padding_across && stride == stride_across && dilation == 1 &&
              dilation_across == 1 && mode == CUDNN_CROSS_CORRELATION && sums == CUDNN_DATA_FLOAT,
          "only square, undilated cross-correlation in fp32 is emulated");
  *convolution = {padding, stride};
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetConvolutionMathType(cudnnConvolutionDescriptor_t convolution,
                                          cudnnMathType_t math) {
  convolution->math = math;
  return CUDNN_STATUS_SUCCESS;
}

// A pass reads `a` and `b` and writes `c`. The last arguments say which of those are the input, the
// filter and the output.
#define TANDEM_PASS(Name, Short, A, B, C, result, x, w, y)                                   \
  cudnnStatus_t cudnnGetConvolution##Name##Algorithm_v7(                                     \
      cudnnHandle_t, A, B, cudnnConvolutionDescriptor_t how, C, int, int* count,             \
      cudnnConvolution##Short##AlgoPerf_t* ranked) {                                         \
    return Rank(how, count, ranked);                                                         \
  }                                                                                          \
  cudnnStatus_t cudnnGetConvolution##Name##WorkspaceSize(                                    \
      cudnnHandle_t, A, B, cudnnConvolutionDescriptor_t, C, cudnnConvolution##Short##Algo_t, \
      size_t* bytes) {                                                                       \
    *bytes = kWorkspace;                                                                     \
    return CUDNN_STATUS_SUCCESS;                                                             \
  }                                                                                          \
  cudnnStatus_t cudnnConvolution##Name(                                                      \
      cudnnHandle_t handle, const void*, A a_shape, const void* a, B b_shape, const void* b, \
      cudnnConvolutionDescriptor_t how, cudnnConvolution##Short##Algo_t algorithm,           \
      void* workspace, size_t bytes, const void*, C c_shape, void* c) {                      \
    return Convolution{result, {*x##_shape, *w##_shape, *y##_shape}, {x, w, y}, *how}.Queue( \
        handle, algorithm, workspace, bytes);                                                \
  }

TANDEM_PASS(Forward, Fwd, TensorHandle, FilterHandle, TensorHandle, kOutput, a, b, c)
TANDEM_PASS(BackwardData, BwdData, FilterHandle, TensorHandle, TensorHandle, kInput, c, a, b)
TANDEM_PASS(BackwardFilter, BwdFilter, TensorHandle, TensorHandle, FilterHandle, kFilter, a, c, b)

void TandemNewSdpa(cudnnHandle_t handle, const ops::AttentionShape& /*shape*/, float /*dropout*/,
                   bool documents, absl::StatusOr<std::unique_ptr<cuda::Sdpa>>* result) {
  *result = std::make_unique<EmulatedSdpa>(handle->stream, documents);
  if (absl::StrContains(settings().refuse, "sdpa")) *result = absl::UnimplementedError("refused");
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name, bugprone-macro-parentheses)

}  // namespace tandem::emulator
