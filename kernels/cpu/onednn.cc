#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/parallel.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace tandem::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

// An argument as the model stores it, in fp32.
struct Stored {
  Dims dims;
  Tag tag;

  Desc As(Type type = Type::f32) const { return {dims, type, tag}; }
  // In whichever layout oneDNN likes best.
  Desc Free(Type type = Type::f32) const { return {dims, type, Tag::any}; }
};

Stored Matrix(int rows, int columns, bool transposed) {
  return {{rows, columns}, transposed ? Tag::ba : Tag::ab};
}

dnnl::primitive_attr Attributes(bool relu = false) {
  dnnl::primitive_attr attributes;
  // Otherwise oneDNN may allocate its scratch space at each call.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  if (relu) {
    dnnl::post_ops after;
    after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
    attributes.set_post_ops(after);
  }
  return attributes;
}

struct StoredConvolution {
  explicit StoredConvolution(const ops::Convolution& shape) {
    const ops::Window& w = shape.window;
    x = {{w.batch, w.channels, w.height, w.width}, Tag::nhwc};
    y = {{w.batch, shape.out, w.OutHeight(), w.OutWidth()}, Tag::nhwc};
    weight = {{shape.out, w.channels, w.kernel, w.kernel}, Tag::oihw};
    strides = {w.stride, w.stride};
    padding = {w.padding, w.padding};
  }

  dnnl::convolution_forward::primitive_desc Forward(const dnnl::engine& engine, Type inputs,
                                                    const Desc& bias = {},
                                                    bool relu = false) const {
    return {engine,
            dnnl::prop_kind::forward_training,
            dnnl::algorithm::convolution_direct,
            x.As(inputs),
            weight.Free(inputs),
            bias,
            y.As(),
            strides,
            padding,
            padding,
            Attributes(relu)};
  }

  // Both backward passes are described alike.
  template <typename Pass>
  Pass::primitive_desc Backward(const dnnl::engine& engine, Type inputs, Type x_type,
                                Type weight_type) const {
    return {engine,
            dnnl::algorithm::convolution_direct,
            x.As(x_type),
            weight.Free(weight_type),
            y.As(inputs),
            strides,
            padding,
            padding,
            Forward(engine, inputs),
            Attributes()};
  }

  Stored x{}, y{}, weight{};
  Dims strides, padding;
};

}  // namespace

class OneDnn::Primitives {
 public:
  void Run(const ops::Gemm& op, Type inputs) {
    const Key key = {0,
                     static_cast<int>(inputs),
                     op.m,
                     op.n,
                     op.k,
                     Flags(op.bias != nullptr, op.relu),
                     Flags(op.transpose_a, op.transpose_b)};
    const auto make = [&] {
      const Stored a = Matrix(op.m, op.k, op.transpose_a);
      const Stored b = Matrix(op.k, op.n, op.transpose_b);
      const Stored c = Matrix(op.m, op.n, false);
      return Prepare(
          dnnl::matmul::primitive_desc(engine_, a.As(inputs), b.As(inputs),
                                       op.bias != nullptr ? Matrix(1, op.n, false).As() : Desc(),
                                       c.As(), Attributes(op.relu)),
          {{{DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_DST, c}}});
    };
    Execute(Find(key, make), {op.a, op.b, op.c}, op.bias);
  }

  void Run(const ops::Convolve& op, Type inputs) {
    const auto make = [&] {
      const StoredConvolution s(op.shape);
      const Desc bias = op.bias != nullptr ? Desc({op.shape.out}, Type::f32, Tag::a) : Desc();
      return Prepare(s.Forward(engine_, inputs, bias, op.relu),
                     {{{DNNL_ARG_SRC, s.x}, {DNNL_ARG_WEIGHTS, s.weight}, {DNNL_ARG_DST, s.y}}});
    };
    Execute(Find(KeyOf(1, inputs, op.shape, Flags(op.bias != nullptr, op.relu)), make),
            {op.x, op.weight, op.y}, op.bias);
  }

  void Run(const ops::ConvolveBackwardInput& op, Type inputs) {
    const auto make = [&] {
      const StoredConvolution s(op.shape);
      return Prepare(
          s.Backward<dnnl::convolution_backward_data>(engine_, inputs, Type::f32, inputs),
          {{{DNNL_ARG_DIFF_DST, s.y}, {DNNL_ARG_WEIGHTS, s.weight}, {DNNL_ARG_DIFF_SRC, s.x}}});
    };
    Execute(Find(KeyOf(2, inputs, op.shape), make), {op.dy, op.weight, op.dx});
  }

  void Run(const ops::ConvolveBackwardWeight& op, Type inputs) {
    const auto make = [&] {
      const StoredConvolution s(op.shape);
      return Prepare(
          s.Backward<dnnl::convolution_backward_weights>(engine_, inputs, inputs, Type::f32),
          {{{DNNL_ARG_SRC, s.x}, {DNNL_ARG_DIFF_DST, s.y}, {DNNL_ARG_DIFF_WEIGHTS, s.weight}}});
    };
    Execute(Find(KeyOf(3, inputs, op.shape), make), {op.x, op.dy, op.dweight});
  }

 private:
  using Key = std::array<int, 11>;
  // Every op has two inputs, and then its output.
  static constexpr int kOutput = 2;
  template <typename T>
  using ByOperand = std::array<T, 3>;

  struct Operand {
    dnnl::memory stored;
    // The same memory, unless oneDNN wants another layout or type, and then the copy between them.
    dnnl::memory given;
    std::optional<dnnl::reorder> reorder;
  };

  struct Prepared {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
    ByOperand<Operand> operands;
  };

  static int Flags(bool first, bool second) { return (first ? 2 : 0) + (second ? 1 : 0); }
  static Key KeyOf(int kind, Type inputs, const ops::Convolution& shape, int flags = 0) {
    const ops::Window& w = shape.window;
    return {kind,      static_cast<int>(inputs),
            w.batch,   w.height,
            w.width,   w.channels,
            w.kernel,  w.stride,
            w.padding, shape.out,
            flags};
  }

  Prepared& Find(const Key& key, absl::FunctionRef<Prepared()> make) {
    const auto found = prepared_.find(key);
    return found != prepared_.end() ? found->second : prepared_.emplace(key, make()).first->second;
  }

  Prepared Prepare(const dnnl::primitive_desc& description,
                   const ByOperand<std::pair<int, Stored>>& operands) {
    Prepared prepared{dnnl::primitive(description)};
    const auto wanted = [&](int argument) {
      return description.query_md(dnnl::query::exec_arg_md, argument);
    };
    for (const int argument : {DNNL_ARG_BIAS, DNNL_ARG_SCRATCHPAD}) {
      if (!wanted(argument).is_zero())
        prepared.arguments[argument] = {wanted(argument), engine_, nullptr};
    }
    Reserve(scratch_, description.scratchpad_desc());
    for (int i = 0; i <= kOutput; ++i) {
      const auto& [argument, stored] = operands[i];
      Operand& operand = prepared.operands[i];
      operand.stored = operand.given =
          prepared.arguments[argument] = {wanted(argument), engine_, nullptr};
      if (wanted(argument) == stored.As()) continue;
      operand.stored = {stored.As(), engine_, nullptr};
      operand.reorder = i == kOutput ? dnnl::reorder(operand.given, operand.stored)
                                     : dnnl::reorder(operand.stored, operand.given);
      Reserve(copies_[i], wanted(argument));
    }
    return prepared;
  }

  void Reserve(dnnl::memory& space, const Desc& needed) const {
    if (needed.get_size() > (space ? space.get_desc().get_size() : 0)) space = {needed, engine_};
  }

  void Execute(Prepared& prepared, const ByOperand<const float*>& data,
               const float* bias = nullptr) {
    if (bias != nullptr)
      prepared.arguments.at(DNNL_ARG_BIAS).set_data_handle(const_cast<float*>(bias));
    if (const auto scratch = prepared.arguments.find(DNNL_ARG_SCRATCHPAD);
        scratch != prepared.arguments.end()) {
      scratch->second.set_data_handle(scratch_.get_data_handle());
    }
    for (int i = 0; i <= kOutput; ++i) {
      Operand& operand = prepared.operands[i];
      operand.stored.set_data_handle(const_cast<float*>(data[i]));
      if (!operand.reorder.has_value()) continue;
      operand.given.set_data_handle(copies_[i].get_data_handle());
      if (i != kOutput) operand.reorder->execute(stream_, operand.stored, operand.given);
    }
    prepared.primitive.execute(stream_, prepared.arguments);
    if (Operand& out = prepared.operands[kOutput]; out.reorder.has_value())
      out.reorder->execute(stream_, out.given, out.stored);
    stream_.wait();
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Prepared> prepared_;
  // One op runs at a time, so all share these, each as large as any has needed.
  dnnl::memory scratch_;
  ByOperand<dnnl::memory> copies_;
};

namespace {

// The matrices are small and strided, which oneDNN's BLAS entry handles better than its matmul. The
// threads share out the batch; inside them oneDNN starts none of its own.
absl::Status MultiplyBatch(const ops::BatchedGemm& op, int threads) {
  std::atomic<bool> failed = false;
  ParallelFor(threads, int64_t{op.outer} * op.inner, 1, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) {
      const int64_t outer = i / op.inner;
      const int64_t inner = i % op.inner;
      if (dnnl::sgemm(op.a.transposed ? 'T' : 'N', op.b.transposed ? 'T' : 'N', op.m, op.n, op.k, 1,
                      MatrixAt(op.a, outer, inner), op.a.row_stride, MatrixAt(op.b, outer, inner),
                      op.b.row_stride, 0, MatrixAt(op.c, outer, inner),
                      op.c.row_stride) != dnnl::status::success) {
        failed = true;
      }
    }
  });
  return failed ? absl::InternalError("oneDNN: a batched product failed") : absl::OkStatus();
}

}  // namespace

OneDnn::OneDnn(int threads) : threads_(threads), primitives_(std::make_unique<Primitives>()) {}

OneDnn::~OneDnn() = default;

// The value of an instruction set has the bits of all those that it includes.
bool OneDnn::HasBf16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

absl::Status OneDnn::Run(const ops::Op& op, bool bf16) {
  // The setting belongs to the calling thread, which may not be the one that made the device.
  omp_set_num_threads(threads_);
  if (const auto* batch = std::get_if<ops::BatchedGemm>(&op))
    return MultiplyBatch(*batch, threads_);
  const Type inputs = bf16 ? Type::bf16 : Type::f32;
  try {
    std::visit(
        [&](const auto& product) {
          if constexpr (requires { primitives_->Run(product, inputs); })
            primitives_->Run(product, inputs);
        },
        op);
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  return absl::OkStatus();
}

}  // namespace tandem::cpu
