#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <array>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace tandem::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Dims = dnnl::memory::dims;
using Tag = dnnl::memory::format_tag;
using Type = dnnl::memory::data_type;

Type TypeOf(ops::DType type) { return type == ops::DType::kBf16 ? Type::bf16 : Type::f32; }

// An argument as the model stores it.
struct Stored {
  Dims dims;
  Tag tag;
  Type type;
  // The type that oneDNN computes in, if it is another.
  std::optional<Type> computed;

  Desc AsStored() const { return {dims, type, tag}; }
  // As oneDNN computes on it: in the stored layout, or in whichever it likes best.
  Desc Given() const { return {dims, GivenType(), tag}; }
  Desc Free() const { return {dims, GivenType(), Tag::any}; }
  Type GivenType() const { return OneDnn::HasBf16() ? computed.value_or(type) : Type::f32; }
};

Stored Matrix(int rows, int columns, bool transposed, ops::ConstTensor tensor) {
  return {{rows, columns}, transposed ? Tag::ba : Tag::ab, TypeOf(tensor.type)};
}

dnnl::primitive_attr Attributes(bool relu = false, bool accumulate = false) {
  dnnl::primitive_attr attributes;
  // Otherwise oneDNN may allocate its scratch space at each call.
  attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
  dnnl::post_ops after;
  if (accumulate) after.append_sum();
  if (relu) after.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
  attributes.set_post_ops(after);
  return attributes;
}

struct StoredConvolution {
  StoredConvolution(const ops::Convolution& shape, ops::DType element) {
    const ops::Window& w = shape.window;
    const Type type = TypeOf(element);
    x = {{w.batch, w.channels, w.height, w.width}, Tag::nhwc, type};
    y = {{w.batch, shape.out, w.OutHeight(), w.OutWidth()}, Tag::nhwc, type};
    weight = {{shape.out, w.channels, w.kernel, w.kernel}, Tag::oihw, Type::f32, type};
    dweight = {weight.dims, weight.tag, Type::f32};
    bias = {{shape.out}, Tag::a, Type::f32};
    strides = {w.stride, w.stride};
    padding = {w.padding, w.padding};
  }

  dnnl::convolution_forward::primitive_desc Forward(const dnnl::engine& engine,
                                                    bool with_bias = false,
                                                    bool relu = false) const {
    return {engine,
            dnnl::prop_kind::forward_training,
            dnnl::algorithm::convolution_direct,
            x.Given(),
            weight.Free(),
            with_bias ? bias.Given() : Desc(),
            y.Given(),
            strides,
            padding,
            padding,
            Attributes(relu)};
  }

  // Both backward passes are described alike.
  template <typename Pass>
  Pass::primitive_desc Backward(const dnnl::engine& engine, const Stored& filter) const {
    return {engine,          dnnl::algorithm::convolution_direct,
            x.Given(),       filter.Free(),
            y.Given(),       strides,
            padding,         padding,
            Forward(engine), Attributes()};
  }

  Stored x{}, y{}, weight{}, dweight{}, bias{};
  Dims strides, padding;
};

}  // namespace

class OneDnn::Primitives {
 public:
  void Run(const ops::Gemm& op) {
    const bool relu = op.activation == ops::Activation::kRelu;
    const bool accumulate = static_cast<bool>(op.addend);
    const Key key = {0,
                     static_cast<int>(op.a.type),
                     static_cast<int>(op.c.type),
                     op.m,
                     op.n,
                     op.k,
                     Flags(static_cast<bool>(op.bias), relu),
                     Flags(op.transpose_a, op.transpose_b),
                     accumulate ? 1 : 0};
    const auto make = [&] {
      const Stored a = Matrix(op.m, op.k, op.transpose_a, op.a);
      const Stored b = Matrix(op.k, op.n, op.transpose_b, op.b);
      const Stored c = Matrix(op.m, op.n, false, op.c);
      const Stored bias = Matrix(1, op.n, false, op.bias);
      return Prepare(
          dnnl::matmul::primitive_desc(engine_, a.Given(), b.Given(),
                                       op.bias ? bias.Given() : Desc(), c.Given(),
                                       Attributes(relu, accumulate)),
          {{{DNNL_ARG_DST, c}, {DNNL_ARG_SRC, a}, {DNNL_ARG_WEIGHTS, b}, {DNNL_ARG_BIAS, bias}}});
    };
    Execute(Find(key, make), {op.c.data, op.a.data, op.b.data, op.bias.data}, accumulate);
  }

  void Run(const ops::Convolve& op) {
    const auto make = [&] {
      const StoredConvolution s(op.shape, op.x.type);
      return Prepare(s.Forward(engine_, op.bias != nullptr, op.relu),
                     {{{DNNL_ARG_DST, s.y},
                       {DNNL_ARG_SRC, s.x},
                       {DNNL_ARG_WEIGHTS, s.weight},
                       {DNNL_ARG_BIAS, s.bias}}});
    };
    Execute(Find(KeyOf(1, op.x.type, op.shape, Flags(op.bias != nullptr, op.relu)), make),
            {op.y.data, op.x.data, op.weight, op.bias});
  }

  void Run(const ops::ConvolveBackwardInput& op) {
    const auto make = [&] {
      const StoredConvolution s(op.shape, op.dy.type);
      return Prepare(
          s.Backward<dnnl::convolution_backward_data>(engine_, s.weight),
          {{{DNNL_ARG_DIFF_SRC, s.x}, {DNNL_ARG_DIFF_DST, s.y}, {DNNL_ARG_WEIGHTS, s.weight}}});
    };
    Execute(Find(KeyOf(2, op.dy.type, op.shape), make), {op.dx.data, op.dy.data, op.weight});
  }

  void Run(const ops::ConvolveBackwardWeight& op) {
    const auto make = [&] {
      const StoredConvolution s(op.shape, op.x.type);
      return Prepare(
          s.Backward<dnnl::convolution_backward_weights>(engine_, s.dweight),
          {{{DNNL_ARG_DIFF_WEIGHTS, s.dweight}, {DNNL_ARG_SRC, s.x}, {DNNL_ARG_DIFF_DST, s.y}}});
    };
    Execute(Find(KeyOf(3, op.x.type, op.shape), make), {op.dweight, op.x.data, op.dy.data});
  }

 private:
  using Key = std::array<int, 11>;
  // Every op has its output, two inputs, and perhaps a bias.
  static constexpr int kOperands = 4;
  template <typename T>
  using ByOperand = std::array<T, kOperands>;

  struct Operand {
    dnnl::memory stored;
    // The same memory, unless oneDNN wants another layout or type, and then the copies to that and,
    // for the output, back.
    dnnl::memory given;
    std::optional<dnnl::reorder> to_given;
    std::optional<dnnl::reorder> to_stored;
  };

  struct Prepared {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
    ByOperand<Operand> operands;
  };

  static int Flags(bool first, bool second) { return (first ? 2 : 0) + (second ? 1 : 0); }
  static Key KeyOf(int kind, ops::DType type, const ops::Convolution& shape, int flags = 0) {
    const ops::Window& w = shape.window;
    return {kind,      static_cast<int>(type),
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
    if (!description.scratchpad_desc().is_zero())
      prepared.arguments[DNNL_ARG_SCRATCHPAD] = {description.scratchpad_desc(), engine_, nullptr};
    Reserve(scratch_, description.scratchpad_desc());
    for (int i = 0; i < kOperands; ++i) {
      const auto& [argument, stored] = operands[i];
      if (argument == DNNL_ARG_UNDEF || wanted(argument).is_zero()) continue;
      Operand& operand = prepared.operands[i];
      operand.stored = operand.given =
          prepared.arguments[argument] = {wanted(argument), engine_, nullptr};
      if (wanted(argument) == stored.AsStored()) continue;
      operand.stored = {stored.AsStored(), engine_, nullptr};
      operand.to_given = dnnl::reorder(operand.stored, operand.given);
      if (i == 0) operand.to_stored = dnnl::reorder(operand.given, operand.stored);
      Reserve(copies_[i], wanted(argument));
    }
    return prepared;
  }

  void Reserve(dnnl::memory& space, const Desc& needed) const {
    if (needed.get_size() > (space ? space.get_desc().get_size() : 0)) space = {needed, engine_};
  }

  void Execute(Prepared& prepared, const ByOperand<const void*>& data, bool accumulate = false) {
    if (const auto scratch = prepared.arguments.find(DNNL_ARG_SCRATCHPAD);
        scratch != prepared.arguments.end()) {
      scratch->second.set_data_handle(scratch_.get_data_handle());
    }
    for (int i = 0; i < kOperands && data[i] != nullptr; ++i) {
      Operand& operand = prepared.operands[i];
      operand.stored.set_data_handle(const_cast<void*>(data[i]));
      if (!operand.to_given.has_value()) continue;
      operand.given.set_data_handle(copies_[i].get_data_handle());
      if (i > 0 || accumulate) operand.to_given->execute(stream_, operand.stored, operand.given);
    }
    prepared.primitive.execute(stream_, prepared.arguments);
    if (Operand& out = prepared.operands[0]; out.to_stored.has_value())
      out.to_stored->execute(stream_, out.given, out.stored);
    stream_.wait();
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Prepared> prepared_;
  // One op runs at a time, so all share these, each as large as any has needed.
  dnnl::memory scratch_;
  ByOperand<dnnl::memory> copies_;
};

OneDnn::OneDnn(int threads) : threads_(threads), primitives_(std::make_unique<Primitives>()) {}

OneDnn::~OneDnn() = default;

// The value of an instruction set has the bits of all those that it includes.
bool OneDnn::HasBf16() {
  const auto needed = static_cast<unsigned>(dnnl::cpu_isa::avx512_core_bf16);
  return (static_cast<unsigned>(dnnl::get_effective_cpu_isa()) & needed) == needed;
}

absl::Status OneDnn::Run(const ops::Op& op) {
  // The setting belongs to the calling thread, which may not be the one that made the device.
  omp_set_num_threads(threads_);
  try {
    std::visit(
        [&](const auto& product) {
          if constexpr (requires { primitives_->Run(product); }) primitives_->Run(product);
        },
        op);
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  return absl::OkStatus();
}

}  // namespace tandem::cpu
