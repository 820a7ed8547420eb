#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <array>
#include <atomic>
#include <map>
#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/cpu/parallel.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace tandem::cpu {
namespace {

using Desc = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

Desc Floats(const dnnl::memory::dims& dims, Tag tag) {
  return {dims, dnnl::memory::data_type::f32, tag};
}

Desc Matrix(int rows, int columns, bool transposed) {
  return Floats({rows, columns}, transposed ? Tag::ba : Tag::ab);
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

struct ConvolutionDescs {
  explicit ConvolutionDescs(const ops::Convolution& shape) {
    const ops::Window& w = shape.window;
    x = Floats({w.batch, w.channels, w.height, w.width}, Tag::nhwc);
    y = Floats({w.batch, shape.out, w.OutHeight(), w.OutWidth()}, Tag::nhwc);
    stored_weight = Floats({shape.out, w.channels, w.kernel, w.kernel}, Tag::oihw);
    weight = Floats(stored_weight.get_dims(), Tag::any);
    strides = {w.stride, w.stride};
    padding = {w.padding, w.padding};
  }

  dnnl::convolution_forward::primitive_desc Forward(const dnnl::engine& engine,
                                                    const Desc& bias = {},
                                                    bool relu = false) const {
    return {engine,
            dnnl::prop_kind::forward_training,
            dnnl::algorithm::convolution_direct,
            x,
            weight,
            bias,
            y,
            strides,
            padding,
            padding,
            Attributes(relu)};
  }

  Desc x, y, stored_weight, weight;
  dnnl::memory::dims strides, padding;
};

}  // namespace

class OneDnn::Primitives {
 public:
  void Run(const ops::Gemm& op) {
    const Key key = {0,
                     op.m,
                     op.n,
                     op.k,
                     Flags(op.bias != nullptr, op.relu),
                     Flags(op.transpose_a, op.transpose_b)};
    Execute(
        Find(key,
             [&] {
               return Prepare(dnnl::matmul::primitive_desc(
                   engine_, Matrix(op.m, op.k, op.transpose_a), Matrix(op.k, op.n, op.transpose_b),
                   op.bias != nullptr ? Matrix(1, op.n, false) : Desc(), Matrix(op.m, op.n, false),
                   Attributes(op.relu)));
             }),
        {{DNNL_ARG_SRC, op.a},
         {DNNL_ARG_WEIGHTS, op.b},
         {DNNL_ARG_BIAS, op.bias},
         {DNNL_ARG_DST, op.c}});
  }

  void Run(const ops::Convolve& op) {
    Execute(Find(KeyOf(1, op.shape, Flags(op.bias != nullptr, op.relu)),
                 [&] {
                   const ConvolutionDescs d(op.shape);
                   const Desc bias = op.bias != nullptr ? Floats({op.shape.out}, Tag::a) : Desc();
                   return Prepare(d.Forward(engine_, bias, op.relu), DNNL_ARG_WEIGHTS,
                                  d.stored_weight);
                 }),
            {{DNNL_ARG_SRC, op.x},
             {DNNL_ARG_WEIGHTS, op.weight},
             {DNNL_ARG_BIAS, op.bias},
             {DNNL_ARG_DST, op.y}});
  }

  void Run(const ops::ConvolveBackwardInput& op) {
    Execute(
        Find(KeyOf(2, op.shape),
             [&] {
               const ConvolutionDescs d(op.shape);
               return Prepare(
                   dnnl::convolution_backward_data::primitive_desc(
                       engine_, dnnl::algorithm::convolution_direct, d.x, d.weight, d.y, d.strides,
                       d.padding, d.padding, d.Forward(engine_), Attributes()),
                   DNNL_ARG_WEIGHTS, d.stored_weight);
             }),
        {{DNNL_ARG_DIFF_DST, op.dy}, {DNNL_ARG_WEIGHTS, op.weight}, {DNNL_ARG_DIFF_SRC, op.dx}});
  }

  void Run(const ops::ConvolveBackwardWeight& op) {
    Execute(
        Find(KeyOf(3, op.shape),
             [&] {
               const ConvolutionDescs d(op.shape);
               return Prepare(
                   dnnl::convolution_backward_weights::primitive_desc(
                       engine_, dnnl::algorithm::convolution_direct, d.x, d.weight, d.y, d.strides,
                       d.padding, d.padding, d.Forward(engine_), Attributes()),
                   DNNL_ARG_DIFF_WEIGHTS, d.stored_weight);
             }),
        {{DNNL_ARG_SRC, op.x}, {DNNL_ARG_DIFF_DST, op.dy}, {DNNL_ARG_DIFF_WEIGHTS, op.dweight}});
  }

 private:
  using Key = std::array<int, 10>;
  using Bindings = std::initializer_list<std::pair<int, const float*>>;

  struct Prepared {
    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
    // For a convolution: the argument that oneDNN wants in a layout of its own, that argument as
    // the model stores it, and the copy between the two.
    int repacked = 0;
    dnnl::memory stored;
    dnnl::reorder reorder;
  };

  static int Flags(bool first, bool second) { return (first ? 2 : 0) + (second ? 1 : 0); }
  static Key KeyOf(int kind, const ops::Convolution& shape, int flags = 0) {
    const ops::Window& w = shape.window;
    return {kind,     w.batch,  w.height,  w.width,   w.channels,
            w.kernel, w.stride, w.padding, shape.out, flags};
  }

  Prepared& Find(const Key& key, absl::FunctionRef<Prepared()> make) {
    const auto found = prepared_.find(key);
    return found != prepared_.end() ? found->second : prepared_.emplace(key, make()).first->second;
  }

  Prepared Prepare(const dnnl::primitive_desc& description, int repacked = 0,
                   const Desc& stored = {}) {
    Prepared prepared{dnnl::primitive(description)};
    for (const int argument :
         {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST, DNNL_ARG_DIFF_SRC,
          DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST, DNNL_ARG_SCRATCHPAD}) {
      const Desc desc = description.query_md(dnnl::query::exec_arg_md, argument);
      if (!desc.is_zero()) prepared.arguments[argument] = {desc, engine_, nullptr};
    }
    if (repacked != 0) {
      prepared.repacked = repacked;
      prepared.stored = {stored, engine_, nullptr};
      const dnnl::memory& packed = prepared.arguments.at(repacked);
      prepared.reorder = repacked == DNNL_ARG_WEIGHTS ? dnnl::reorder(prepared.stored, packed)
                                                      : dnnl::reorder(packed, prepared.stored);
      Reserve(packed_, packed.get_desc());
    }
    Reserve(scratch_, description.scratchpad_desc());
    return prepared;
  }

  void Reserve(std::optional<dnnl::memory>& space, const Desc& needed) const {
    if (needed.get_size() > (space.has_value() ? space->get_desc().get_size() : 0)) {
      space.emplace(needed, engine_);
    }
  }

  void Execute(Prepared& prepared, Bindings bindings) {
    for (const auto& [argument, data] : bindings) {
      if (data == nullptr) continue;
      (argument == prepared.repacked ? prepared.stored : prepared.arguments.at(argument))
          .set_data_handle(const_cast<float*>(data));
    }
    if (const auto scratch = prepared.arguments.find(DNNL_ARG_SCRATCHPAD);
        scratch != prepared.arguments.end()) {
      scratch->second.set_data_handle(scratch_->get_data_handle());
    }
    dnnl::memory* packed =
        prepared.repacked != 0 ? &prepared.arguments.at(prepared.repacked) : nullptr;
    if (packed != nullptr) packed->set_data_handle(packed_->get_data_handle());
    if (prepared.repacked == DNNL_ARG_WEIGHTS)
      prepared.reorder.execute(stream_, prepared.stored, *packed);
    prepared.primitive.execute(stream_, prepared.arguments);
    if (prepared.repacked == DNNL_ARG_DIFF_WEIGHTS) {
      prepared.reorder.execute(stream_, *packed, prepared.stored);
    }
    stream_.wait();
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<Key, Prepared> prepared_;
  // One op runs at a time, so all share these, each as large as any has needed.
  std::optional<dnnl::memory> scratch_;
  std::optional<dnnl::memory> packed_;
};

OneDnn::OneDnn(int threads) : threads_(threads), primitives_(std::make_unique<Primitives>()) {}

OneDnn::~OneDnn() = default;

absl::Status OneDnn::Guarded(absl::FunctionRef<void()> work) const {
  // The setting belongs to the calling thread, which may not be the one that made the device.
  omp_set_num_threads(threads_);
  try {
    work();
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  return absl::OkStatus();
}

absl::Status OneDnn::Run(const ops::Gemm& op) {
  return Guarded([&] { primitives_->Run(op); });
}
absl::Status OneDnn::Run(const ops::Convolve& op) {
  return Guarded([&] { primitives_->Run(op); });
}
absl::Status OneDnn::Run(const ops::ConvolveBackwardInput& op) {
  return Guarded([&] { primitives_->Run(op); });
}
absl::Status OneDnn::Run(const ops::ConvolveBackwardWeight& op) {
  return Guarded([&] { primitives_->Run(op); });
}

// The matrices are small and strided, which oneDNN's BLAS entry handles better than its matmul. The
// threads share out the batch; inside them oneDNN starts none of its own.
absl::Status OneDnn::Run(const ops::BatchedGemm& op) {
  std::atomic<bool> failed = false;
  omp_set_num_threads(threads_);
  ParallelFor(threads_, int64_t{op.outer} * op.inner, 1, [&](int64_t begin, int64_t end) {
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

}  // namespace tandem::cpu
