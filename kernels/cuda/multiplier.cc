#include "kernels/cuda/multiplier.h"

#include <cstdint>

namespace tandem::cuda {
namespace {

constexpr float kOne = 1;
constexpr float kZero = 0;
// What NVIDIA recommends for Hopper, which is enough for the GPUs before it.
constexpr uint64_t kWorkspace = 32 << 20;
constexpr char kPreparing[] = "preparing a product";

cublasOperation_t OperationOf(const BlasArguments::Input& input) {
  return input.transpose ? CUBLAS_OP_T : CUBLAS_OP_N;
}

cublasLtEpilogue_t EpilogueFor(const ops::Gemm& op) {
  if (op.bias == nullptr) return op.relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT;
  return op.relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS;
}

}  // namespace

void Multiplier::Start() {
  if (context_->Check(cublasCreate(&blas_.handle), "starting cuBLAS"))
    context_->Check(cublasSetStream(blas_.handle, context_->stream()), "starting cuBLAS");
  context_->Check(cublasLtCreate(&fuser_.handle), "starting cuBLASLt");
}

void Multiplier::Run(const ops::Gemm& op, Precision precision) {
  BlasArguments x = ToBlas(op);
  Types types{CUDA_R_32F,
              precision == Precision::kTf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F};
  if (precision == Precision::kBf16) {
    types.inputs = CUDA_R_16BF;
    x.a.data = context_->Narrowed(Space::kFirstInput, op.b, int64_t{op.k} * op.n);
    x.b.data = context_->Narrowed(Space::kSecondInput, op.a, int64_t{op.m} * op.k);
  }
  if ((op.bias != nullptr || op.relu) && CanFuse(x, op.bias) && MultiplyFused(x, types, op)) return;
  Multiply(x, types);
  context_->Launch(op);
}

// Copies of such small, strided matrices would cost more than they save, so cuBLAS rounds them.
void Multiplier::Run(const ops::BatchedGemm& op, Precision precision) {
  const Types types{CUDA_R_32F, precision == Precision::kFp32 ? CUBLAS_COMPUTE_32F
                                                              : CUBLAS_COMPUTE_32F_FAST_TF32};
  for (int call = 0; call < Calls(op); ++call) Multiply(ToBlas(op, call), types);
}

void Multiplier::Multiply(const BlasArguments& x, Types types) {
  if (!context_->ok()) return;
  context_->Check(cublasGemmStridedBatchedEx(
                      blas_.handle, OperationOf(x.a), OperationOf(x.b), x.m, x.n, x.k, &kOne,
                      x.a.data, types.inputs, x.a.leading, x.a.stride, x.b.data, types.inputs,
                      x.b.leading, x.b.stride, &kZero, x.c, CUDA_R_32F, x.c_leading, x.c_stride,
                      x.count, types.compute, CUBLAS_GEMM_DEFAULT),
                  "multiplying matrices");
}

bool Multiplier::MultiplyFused(const BlasArguments& x, Types types, const ops::Gemm& op) {
  if (!context_->ok()) return false;
  const auto [entry, is_new] =
      fusions_.try_emplace({x.m, x.n, x.k, OperationOf(x.a), OperationOf(x.b), types.inputs,
                            types.compute, EpilogueFor(op)});
  Fusion& fusion = entry->second;
  if (is_new) Prepare(fusion, x, types, op);
  if (!fusion.kernel.has_value()) return false;
  const cublasLtMatmulHeuristicResult_t kernel = *fusion.kernel;
  Set(fusion, CUBLASLT_MATMUL_DESC_BIAS_POINTER, static_cast<const void*>(op.bias));
  void* workspace = context_->Reserve<char>(Space::kWorkspace, kernel.workspaceSize);
  const auto& [a, b, c] = fusion.layouts;
  if (!context_->ok()) return false;
  const cublasStatus_t status =
      cublasLtMatmul(fuser_.handle, fusion.product.handle, &kOne, x.a.data, a.handle, x.b.data,
                     b.handle, &kZero, x.c, c.handle, x.c, c.handle, &kernel.algo, workspace,
                     kernel.workspaceSize, context_->stream());
  if (status != CUBLAS_STATUS_NOT_SUPPORTED) return context_->Check(status, "multiplying matrices");
  fusion.kernel.reset();
  return false;
}

template <typename T>
void Multiplier::Set(Fusion& fusion, cublasLtMatmulDescAttributes_t attribute, T value) {
  context_->Check(cublasLtMatmulDescSetAttribute(fusion.product.handle, attribute,
                                                 static_cast<const void*>(&value), sizeof(value)),
                  kPreparing);
}

void Multiplier::Prepare(Fusion& fusion, const BlasArguments& x, Types types, const ops::Gemm& op) {
  auto& [a, b, c] = fusion.layouts;
  const auto describe = [this](cublasLtMatrixLayout_t* layout, cudaDataType_t type, Stored stored) {
    context_->Check(
        cublasLtMatrixLayoutCreate(layout, type, stored.rows, stored.columns, stored.leading),
        kPreparing);
  };
  describe(&a.handle, types.inputs, StoredA(x));
  describe(&b.handle, types.inputs, StoredB(x));
  describe(&c.handle, CUDA_R_32F, StoredC(x));
  Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> preference;
  context_->Check(cublasLtMatmulPreferenceCreate(&preference.handle), kPreparing);
  context_->Check(cublasLtMatmulDescCreate(&fusion.product.handle, types.compute, CUDA_R_32F),
                  kPreparing);
  if (!context_->ok()) return;

  Set<int32_t>(fusion, CUBLASLT_MATMUL_DESC_TRANSA, OperationOf(x.a));
  Set<int32_t>(fusion, CUBLASLT_MATMUL_DESC_TRANSB, OperationOf(x.b));
  Set<uint32_t>(fusion, CUBLASLT_MATMUL_DESC_EPILOGUE, EpilogueFor(op));
  // The search reads the alignment off this pointer, and its choice must hold for every layer of
  // the shape. So it gets the least that CanFuse allows; it does not follow the pointer.
  if (op.bias != nullptr)
    Set<uintptr_t>(fusion, CUBLASLT_MATMUL_DESC_BIAS_POINTER,
                   reinterpret_cast<uintptr_t>(op.bias) | kFusedAlignment);
  const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    context_->Check(
        cublasLtMatmulPreferenceSetAttribute(preference.handle, attribute, &value, sizeof(value)),
        kPreparing);
  };
  prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kWorkspace);
  for (const auto attribute :
       {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES,
        CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES}) {
    prefer(attribute, uint32_t{kFusedAlignment});
  }
  cublasLtMatmulHeuristicResult_t best{};
  int found = 0;
  if (cublasLtMatmulAlgoGetHeuristic(fuser_.handle, fusion.product.handle, a.handle, b.handle,
                                     c.handle, c.handle, preference.handle, 1, &best,
                                     &found) == CUBLAS_STATUS_SUCCESS &&
      found == 1 && best.state == CUBLAS_STATUS_SUCCESS) {
    fusion.kernel = best;
  }
}

}  // namespace tandem::cuda
