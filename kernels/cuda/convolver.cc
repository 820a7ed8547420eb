#include "kernels/cuda/convolver.h"

#include <cstdint>
#include <span>

namespace tandem::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
constexpr size_t kLargestWorkspace = size_t{1} << 30;

}  // namespace

// On floats, the default allows TF32.
cudnnMathType_t Convolver::MathFor(ops::DType type) const {
  if (type == ops::DType::kBf16) return CUDNN_TENSOR_OP_MATH;
  return context_->precision() == Precision::kFp32 ? CUDNN_FMA_MATH : CUDNN_DEFAULT_MATH;
}

Convolver::Shape* Convolver::Describe(const ops::Convolution& convolution, ops::DType type) {
  if (!cudnn_->Start()) return nullptr;
  const ops::Window& w = convolution.window;
  const auto [entry, is_new] = shapes_.try_emplace(
      {w.batch, w.height, w.width, w.channels, w.kernel, w.stride, w.padding, convolution.out,
       static_cast<int>(type), static_cast<int>(context_->precision())});
  Shape& s = entry->second;
  if (!is_new) return &s;
  // The kernels for bf16 want channels by the eight. A first layer has fewer, and runs in TF32.
  s.type = w.channels % 8 == 0 && convolution.out % 8 == 0 ? type : ops::DType::kFp32;
  const cudnnDataType_t data = s.type == ops::DType::kBf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
  for (Owned<cudnnTensorDescriptor_t>* tensor : {&s.x, &s.y})
    Check(tensor->Make(api().cudnnCreateTensorDescriptor, api().cudnnDestroyTensorDescriptor));
  Check(s.filter.Make(api().cudnnCreateFilterDescriptor, api().cudnnDestroyFilterDescriptor));
  Check(s.convolution.Make(api().cudnnCreateConvolutionDescriptor,
                           api().cudnnDestroyConvolutionDescriptor));
  // Sizes are given channels first, whatever the layout.
  Check(api().cudnnSetTensor4dDescriptor(s.x.get(), CUDNN_TENSOR_NHWC, data, w.batch, w.channels,
                                         w.height, w.width));
  Check(api().cudnnSetTensor4dDescriptor(s.y.get(), CUDNN_TENSOR_NHWC, data, w.batch,
                                         convolution.out, w.OutHeight(), w.OutWidth()));
  Check(api().cudnnSetFilter4dDescriptor(s.filter.get(), data, CUDNN_TENSOR_NHWC, convolution.out,
                                         w.channels, w.kernel, w.kernel));
  Check(api().cudnnSetConvolution2dDescriptor(s.convolution.get(), w.padding, w.padding, w.stride,
                                              w.stride, 1, 1, CUDNN_CROSS_CORRELATION,
                                              CUDNN_DATA_FLOAT));
  if (context_->ok()) return &s;
  shapes_.erase(entry);
  return nullptr;
}

Convolver::Operand<cudnnTensorDescriptor_t> Convolver::Input(const Shape& shape,
                                                             const ops::Convolution& sizes,
                                                             ops::ConstTensor x) {
  return {shape.x.get(), x, sizes.window.InPixels() * sizes.window.channels};
}

Convolver::Operand<cudnnTensorDescriptor_t> Convolver::Output(const Shape& shape,
                                                              const ops::Convolution& sizes,
                                                              ops::ConstTensor y) {
  return {shape.y.get(), y, sizes.window.OutPixels() * sizes.out};
}

ops::Tensor Convolver::Reserve(Space space, ops::DType type, int64_t size) {
  return {context_->Reserve<char>(space, size * ops::SizeOf(type)), type};
}

Convolver::Operand<cudnnFilterDescriptor_t> Convolver::PackFilter(const Shape& shape,
                                                                  const ops::Convolution& sizes,
                                                                  ops::ConstTensor weight) {
  const ops::Tensor packed = Reserve(Space::kFilter, shape.type, sizes.Weights());
  context_->Launch(ops::Transpose{weight, packed, sizes.out, sizes.window.channels, sizes.Taps()});
  return {shape.filter.get(), packed, sizes.Weights()};
}

template <typename Choice, typename A, typename B, typename C>
void Convolver::Pass(const Shape& shape, std::optional<Choice>& choice, auto rank, auto measure,
                     auto run, Operand<A> first, Operand<B> second, Operand<C> out) {
  if (!context_->ok()) return;
  const auto ask = [&](auto function, auto... rest) {
    return function(cudnn_->get(), first.descriptor, second.descriptor, shape.convolution.get(),
                    out.descriptor, rest...);
  };
  const auto use_math = [&](cudnnMathType_t math) {
    return Check(api().cudnnSetConvolutionMathType(shape.convolution.get(), math));
  };
  if (!choice.has_value()) {
    const cudnnMathType_t math = MathFor(shape.type);
    std::array<Choice, 16> ranked{};
    int count = 0;
    use_math(math);
    Check(ask(rank, static_cast<int>(ranked.size()), &count, ranked.data()));
    for (Choice& next : std::span(ranked.data(), count)) {
      // The ranking also lists arithmetic that rounds more than the precision allows.
      const bool rounds = next.mathType == CUDNN_TENSOR_OP_MATH_ALLOW_CONVERSION ||
                          (math == CUDNN_FMA_MATH && next.mathType == CUDNN_TENSOR_OP_MATH);
      if (math == CUDNN_FMA_MATH) next.mathType = math;
      if (next.status == CUDNN_STATUS_SUCCESS && next.determinism == CUDNN_DETERMINISTIC &&
          !rounds && use_math(next.mathType) &&
          ask(measure, next.algo, &next.memory) == CUDNN_STATUS_SUCCESS &&
          next.memory <= kLargestWorkspace) {
        choice = next;
        break;
      }
    }
  }
  if (!choice.has_value())
    return context_->Fail("convolving", "cuDNN has no repeatable algorithm for the shape",
                          /*lasting=*/false);

  const auto converted = [&](Space space, const auto& operand) -> const void* {
    if (operand.values.type == shape.type) return operand.values.data;
    const ops::Tensor copy = Reserve(space, shape.type, operand.size);
    context_->Launch(ops::Cast{operand.values, copy, operand.size});
    return copy.data;
  };
  const void* a = converted(Space::kFirstInput, first);
  const void* b = converted(Space::kSecondInput, second);
  const ops::Tensor result(const_cast<void*>(out.values.data), out.values.type);
  const ops::Tensor c =
      result.type == shape.type ? result : Reserve(Space::kOutput, shape.type, out.size);
  void* workspace = context_->Reserve<char>(Space::kWorkspace, choice->memory);
  if (!context_->ok() || !use_math(choice->mathType)) return;
  Check(run(cudnn_->get(), &kOne, first.descriptor, a, second.descriptor, b,
            shape.convolution.get(), choice->algo, workspace, choice->memory, &kZero,
            out.descriptor, c.data));
  if (c.data != result.data) context_->Launch(ops::Cast{c, result, out.size});
}

void Convolver::Run(const ops::Convolve& op) {
  Shape* s = Describe(op.shape, op.x.type);
  if (s == nullptr) return;
  Pass(*s, s->forward, api().cudnnGetConvolutionForwardAlgorithm_v7,
       api().cudnnGetConvolutionForwardWorkspaceSize, api().cudnnConvolutionForward,
       Input(*s, op.shape, op.x), PackFilter(*s, op.shape, op.weight), Output(*s, op.shape, op.y));
  if (op.bias != nullptr || op.relu)
    context_->Launch(
        ops::AddBias{op.y, op.bias, op.relu, op.shape.window.OutPixels(), op.shape.out});
}

void Convolver::Run(const ops::ConvolveBackwardInput& op) {
  Shape* s = Describe(op.shape, op.dy.type);
  if (s == nullptr) return;
  Pass(*s, s->backward_input, api().cudnnGetConvolutionBackwardDataAlgorithm_v7,
       api().cudnnGetConvolutionBackwardDataWorkspaceSize, api().cudnnConvolutionBackwardData,
       PackFilter(*s, op.shape, op.weight), Output(*s, op.shape, op.dy),
       Input(*s, op.shape, op.dx));
}

void Convolver::Run(const ops::ConvolveBackwardWeight& op) {
  Shape* s = Describe(op.shape, op.x.type);
  if (s == nullptr) return;
  const ops::Tensor packed = Reserve(Space::kFilter, s->type, op.shape.Weights());
  Pass(*s, s->backward_weight, api().cudnnGetConvolutionBackwardFilterAlgorithm_v7,
       api().cudnnGetConvolutionBackwardFilterWorkspaceSize, api().cudnnConvolutionBackwardFilter,
       Input(*s, op.shape, op.x), Output(*s, op.shape, op.dy),
       Operand<cudnnFilterDescriptor_t>{s->filter.get(), packed, op.shape.Weights()});
  context_->Launch(
      ops::Transpose{packed, op.dweight, op.shape.out, op.shape.Taps(), op.shape.window.channels});
}

}  // namespace tandem::cuda
