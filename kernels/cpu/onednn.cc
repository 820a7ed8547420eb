#include "kernels/cpu/onednn.h"

#include <omp.h>

#include <map>
#include <tuple>
#include <unordered_map>

#include "absl/strings/str_cat.h"
#include "oneapi/dnnl/dnnl.hpp"

namespace tandem::cpu {

class OneDnn::Primitives {
 public:
  void Run(const ops::Gemm& op) {
    const GemmKey key(op.m, op.n, op.k, op.transpose_a, op.transpose_b, op.bias != nullptr,
                      op.relu);
    auto found = gemms_.find(key);
    if (found == gemms_.end()) found = gemms_.emplace(key, MakeGemm(op)).first;
    Prepared& gemm = found->second;
    gemm.Bind(DNNL_ARG_SRC, op.a);
    gemm.Bind(DNNL_ARG_WEIGHTS, op.b);
    gemm.Bind(DNNL_ARG_DST, op.c);
    if (op.bias != nullptr) gemm.Bind(DNNL_ARG_BIAS, op.bias);
    gemm.primitive.execute(stream_, gemm.arguments);
    stream_.wait();
  }

 private:
  using GemmKey = std::tuple<int, int, int, bool, bool, bool, bool>;

  struct Prepared {
    void Bind(int argument, const float* data) {
      arguments.at(argument).set_data_handle(const_cast<float*>(data));
    }

    dnnl::primitive primitive;
    std::unordered_map<int, dnnl::memory> arguments;
  };

  static dnnl::memory::desc Matrix(int rows, int columns, bool transposed) {
    return {{rows, columns},
            dnnl::memory::data_type::f32,
            transposed ? dnnl::memory::format_tag::ba : dnnl::memory::format_tag::ab};
  }

  Prepared MakeGemm(const ops::Gemm& op) const {
    dnnl::primitive_attr attributes;
    // Otherwise oneDNN may allocate its scratch space at each call.
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
    if (op.relu) {
      dnnl::post_ops relu;
      relu.append_eltwise(dnnl::algorithm::eltwise_relu, 0, 0);
      attributes.set_post_ops(relu);
    }
    const dnnl::matmul::primitive_desc description(
        engine_, Matrix(op.m, op.k, op.transpose_a), Matrix(op.k, op.n, op.transpose_b),
        op.bias != nullptr ? Matrix(1, op.n, false) : dnnl::memory::desc(),
        Matrix(op.m, op.n, false), attributes);
    Prepared gemm{dnnl::matmul(description), {}};
    gemm.arguments[DNNL_ARG_SRC] = {description.src_desc(), engine_, nullptr};
    gemm.arguments[DNNL_ARG_WEIGHTS] = {description.weights_desc(), engine_, nullptr};
    gemm.arguments[DNNL_ARG_DST] = {description.dst_desc(), engine_, nullptr};
    if (op.bias != nullptr) {
      gemm.arguments[DNNL_ARG_BIAS] = {description.bias_desc(), engine_, nullptr};
    }
    gemm.arguments[DNNL_ARG_SCRATCHPAD] = {description.scratchpad_desc(), engine_};
    return gemm;
  }

  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  std::map<GemmKey, Prepared> gemms_;
};

OneDnn::OneDnn(int threads) : threads_(threads), primitives_(std::make_unique<Primitives>()) {}

OneDnn::~OneDnn() = default;

absl::Status OneDnn::Run(const ops::Gemm& op) {
  // The setting belongs to the calling thread, which may not be the one that made the device.
  omp_set_num_threads(threads_);
  try {
    primitives_->Run(op);
  } catch (const dnnl::error& error) {
    return absl::InternalError(absl::StrCat("oneDNN: ", error.what()));
  }
  return absl::OkStatus();
}

}  // namespace tandem::cpu
