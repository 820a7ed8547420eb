#include "kernels/cuda/multiplier.h"

#include <bit>

namespace tandem::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
// What NVIDIA recommends for Hopper, which is enough for the GPUs before it.
constexpr uint64_t kWorkspace = 32 << 20;
constexpr int kMostFusedRows = 1024;

// In bytes, up to the 16 that the fastest kernels need.
uint32_t AlignmentOf(const void* data) {
  return 1U << std::countr_zero(reinterpret_cast<uintptr_t>(data) | ops::kVectorAlignment);
}

cublasLtEpilogue_t EpilogueOf(const ops::Gemm& op) {
  if (op.a_sums != nullptr) return CUBLASLT_EPILOGUE_BGRADB;
  if (op.b_sums != nullptr) return CUBLASLT_EPILOGUE_BGRADA;
  switch (op.activation) {
    case ops::Activation::kRelu:
      return op.bias ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_RELU;
    case ops::Activation::kGelu:
      return op.bias ? CUBLASLT_EPILOGUE_GELU_AUX_BIAS : CUBLASLT_EPILOGUE_GELU_AUX;
    case ops::Activation::kGeluBackward:
      return CUBLASLT_EPILOGUE_DGELU;
    case ops::Activation::kNone:
      break;
  }
  return op.bias ? CUBLASLT_EPILOGUE_BIAS : CUBLASLT_EPILOGUE_DEFAULT;
}

// The kernels with epilogues load 16 bytes at a time, and a parameter lies wherever the flat buffer
// has it.
bool CanFuse(const ops::Gemm& op) {
  return op.m > 1 && ops::AreVectors(op.transpose_a ? op.m : op.k, op.a) &&
         ops::AreVectors(op.transpose_b ? op.k : op.n, op.b) &&
         ops::AreVectors(op.n, op.c, op.bias, op.preactivation, op.addend, op.a_sums, op.b_sums);
}

}  // namespace

bool Multiplier::Start() {
  if (context_->ok() && handle_.get() == nullptr) {
    const absl::StatusOr<CublasLt> api = LoadFunctions<CublasLt>(Library::kCublasLt);
    context_->Refuse(api.status());
    if (api.ok()) Check(handle_.Make(api_.emplace(*api).cublasLtCreate, api->cublasLtDestroy));
  }
  return context_->ok();
}

bool Multiplier::Check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_SUCCESS) return true;
  context_->Fail("multiplying matrices", api_->cublasLtGetStatusString(status),
                 status != CUBLAS_STATUS_NOT_SUPPORTED && status != CUBLAS_STATUS_ALLOC_FAILED);
  return false;
}

bool Multiplier::ShouldFuse(const ops::Gemm& op) const {
  // The library's GELU has a tanh of about 11 bits. Others have measured its kernels to be slower
  // than two separate ones, except on the data centre's Hopper and Blackwell.
  if (op.preactivation) {
    return context_->precision() != Precision::kFp32 &&
           (context_->major() == 9 || context_->major() == 10);
  }
  // A bias's gradient limits the choice of kernels, which in a large product can cost far more than
  // a pass of its own.
  return (op.a_sums == nullptr && op.b_sums == nullptr) || op.k <= kMostFusedRows;
}

ops::Gemm Multiplier::WithWidenedWeights(ops::Gemm op) {
  const int64_t size = int64_t{op.k} * op.n;
  auto* widened = context_->Reserve<float>(Space::kFilter, size);
  context_->Launch(ops::Cast{op.b, widened, size});
  op.b = widened;
  return op;
}

void Multiplier::Run(const ops::Gemm& op) {
  if (!Start()) return;
  if (op.b.type != op.a.type) return Run(WithWidenedWeights(op));
  if (CanFuse(op) && ShouldFuse(op) && Multiply(op)) return;
  ops::Gemm done = ops::ProductWithBias(op);
  if (!CanFuse(done) || !Multiply(done)) {
    done = ops::BareProduct(op);
    if (!Multiply(done)) Check(CUBLAS_STATUS_NOT_SUPPORTED);
  }
  ops::FinishGemm(op, done, [this](const ops::Op& rest) { context_->Launch(rest); });
}

void Multiplier::Run(const ops::BatchedGemm& op) {
  const auto matrix = [](const ops::Matrices& x, int rows, int columns) {
    return Matrix{x.data,
                  x.transposed ? columns : rows,
                  x.transposed ? rows : columns,
                  x.row_stride,
                  x.transposed,
                  x.stride};
  };
  if (Start() &&
      !Multiply({matrix(op.a, op.m, op.k), matrix(op.b, op.k, op.n), matrix(op.c, op.m, op.n),
                 op.count, op.accumulate ? op.c.data : nullptr})) {
    Check(CUBLAS_STATUS_NOT_SUPPORTED);
  }
}

bool Multiplier::Multiply(const ops::Gemm& op) {
  const auto matrix = [](ops::ConstTensor x, int rows, int columns, bool transposed) {
    if (transposed) std::swap(rows, columns);
    return Matrix{x, rows, columns, columns, transposed};
  };
  const float* sums = op.a_sums != nullptr ? op.a_sums : op.b_sums;
  return Multiply({matrix(op.a, op.m, op.k, op.transpose_a),
                   matrix(op.b, op.k, op.n, op.transpose_b), matrix(op.c, op.m, op.n, false), 1,
                   op.addend.data, EpilogueOf(op), sums != nullptr ? sums : op.bias.data,
                   op.preactivation.data});
}

bool Multiplier::Multiply(const Product& x) {
  decltype(plans_)::key_type key{x.count, x.epilogue, static_cast<int>(context_->precision()),
                                 AlignmentOf(x.addend)};
  auto* next = key.begin() + 4;
  for (const Matrix& m : {x.a, x.b, x.c}) {
    const int flags = 2 * static_cast<int>(m.tensor.type) + (m.transposed ? 1 : 0);
    next = std::ranges::copy(std::array<int64_t, 6>{m.rows, m.columns, m.row_stride, m.batch_stride,
                                                    flags, AlignmentOf(m.tensor.data)},
                             next)
               .out;
  }
  auto found = plans_.find(key);
  if (found == plans_.end()) {
    Plan made = MakePlan(x);
    if (!context_->ok()) return true;
    found = plans_.emplace(key, std::move(made)).first;
  }
  Plan& plan = found->second;
  if (!plan.kernel.has_value()) return false;
  if (x.bias != nullptr) Set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, x.bias);
  if (x.auxiliary != nullptr) Set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, x.auxiliary);
  void* workspace = context_->Reserve<char>(Space::kWorkspace, plan.kernel->workspaceSize);
  if (!context_->ok()) return true;
  const auto& [first, second, out] = plan.layouts;
  void* c = const_cast<void*>(x.c.tensor.data);
  const cublasStatus_t status = api_->cublasLtMatmul(
      handle_.get(), plan.description.get(), &kOne, x.b.tensor.data, first.get(), x.a.tensor.data,
      second.get(), x.addend != nullptr ? &kOne : &kZero, x.addend != nullptr ? x.addend : c,
      out.get(), c, out.get(), &plan.kernel->algo, workspace, plan.kernel->workspaceSize,
      context_->stream());
  if (status == CUBLAS_STATUS_NOT_SUPPORTED) {
    plan.kernel.reset();
    return false;
  }
  Check(status);
  return true;
}

template <typename T>
void Multiplier::Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, T value) {
  Check(api_->cublasLtMatmulDescSetAttribute(plan.description.get(), attribute,
                                             static_cast<const void*>(&value), sizeof(value)));
}

void Multiplier::Describe(const Matrix& matrix, int count, Owned<cublasLtMatrixLayout_t>& layout) {
  const cudaDataType_t type = matrix.tensor.type == ops::DType::kBf16 ? CUDA_R_16BF : CUDA_R_32F;
  if (!Check(layout.Make(api_->cublasLtMatrixLayoutCreate, api_->cublasLtMatrixLayoutDestroy, type,
                         matrix.columns, matrix.rows, matrix.row_stride)) ||
      count == 1) {
    return;
  }
  const auto set = [&](cublasLtMatrixLayoutAttribute_t attribute, auto value) {
    Check(api_->cublasLtMatrixLayoutSetAttribute(layout.get(), attribute, &value, sizeof(value)));
  };
  set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, int32_t{count});
  set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch_stride);
}

Multiplier::Plan Multiplier::MakePlan(const Product& x) {
  Plan plan;
  auto& [first, second, out] = plan.layouts;
  Describe(x.b, x.count, first);
  Describe(x.a, x.count, second);
  Describe(x.c, x.count, out);
  const bool tf32 =
      context_->precision() != Precision::kFp32 && x.a.tensor.type == ops::DType::kFp32;
  Check(plan.description.Make(api_->cublasLtMatmulDescCreate, api_->cublasLtMatmulDescDestroy,
                              tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
                              CUDA_R_32F));
  Owned<cublasLtMatmulPreference_t> preference;
  Check(
      preference.Make(api_->cublasLtMatmulPreferenceCreate, api_->cublasLtMatmulPreferenceDestroy));
  if (!context_->ok()) return plan;

  Set<int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSA, x.b.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  Set<int32_t>(plan, CUBLASLT_MATMUL_DESC_TRANSB, x.a.transposed ? CUBLAS_OP_T : CUBLAS_OP_N);
  Set<uint32_t>(plan, CUBLASLT_MATMUL_DESC_EPILOGUE, x.epilogue);
  // The search reads the alignment off these pointers and does not follow them. Its choice must
  // hold for every layer of the shape, so it gets the least that CanFuse allows.
  const auto least_aligned = [](const void* data) {
    return reinterpret_cast<uintptr_t>(data) | ops::kVectorAlignment;
  };
  if (x.bias != nullptr) Set(plan, CUBLASLT_MATMUL_DESC_BIAS_POINTER, least_aligned(x.bias));
  if (x.auxiliary != nullptr) {
    Set(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, least_aligned(x.auxiliary));
    Set<int64_t>(plan, CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, x.c.row_stride);
  }

  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    Check(api_->cublasLtMatmulPreferenceSetAttribute(preference.get(), attribute, &value,
                                                     sizeof(value)));
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspace);
  // A kernel that splits the sum must add its parts in fp32, even for a result in bf16.
  prefer(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
         uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, AlignmentOf(x.b.tensor.data));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, AlignmentOf(x.a.tensor.data));
  const uint32_t out_alignment = std::min(AlignmentOf(x.addend), AlignmentOf(x.c.tensor.data));
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, out_alignment);
  prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, out_alignment);
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  if (api_->cublasLtMatmulAlgoGetHeuristic(handle_.get(), plan.description.get(), first.get(),
                                           second.get(), out.get(), out.get(), preference.get(), 1,
                                           &best, &found) == CUBLAS_STATUS_SUCCESS &&
      found == 1 && best.state == CUBLAS_STATUS_SUCCESS) {
    plan.kernel = best;
  }
  return plan;
}

}  // namespace tandem::cuda
