// Runs matrix products through cuBLASLt, with as much of what follows them as it can fuse. A kernel
// is chosen the first time a shape is seen, and kept. Not thread-safe.
#pragma once

#include <cublasLt.h>

#include <array>
#include <cstdint>
#include <map>
#include <optional>

#include "kernels/cuda/context.h"
#include "kernels/cuda/libraries.h"
#include "kernels/ops/blockwise_attention.h"

namespace tandem::cuda {

struct CublasLt : FunctionTable {
  TANDEM_FUNCTION(cublasLtCreate);
  TANDEM_FUNCTION(cublasLtDestroy);
  TANDEM_FUNCTION(cublasLtGetStatusString);
  TANDEM_FUNCTION(cublasLtMatmul);
  TANDEM_FUNCTION(cublasLtMatmulAlgoGetHeuristic);
  TANDEM_FUNCTION(cublasLtMatmulDescCreate);
  TANDEM_FUNCTION(cublasLtMatmulDescDestroy);
  TANDEM_FUNCTION(cublasLtMatmulDescSetAttribute);
  TANDEM_FUNCTION(cublasLtMatmulPreferenceCreate);
  TANDEM_FUNCTION(cublasLtMatmulPreferenceDestroy);
  TANDEM_FUNCTION(cublasLtMatmulPreferenceSetAttribute);
  TANDEM_FUNCTION(cublasLtMatrixLayoutCreate);
  TANDEM_FUNCTION(cublasLtMatrixLayoutDestroy);
  TANDEM_FUNCTION(cublasLtMatrixLayoutSetAttribute);
};

class Multiplier {
 public:
  explicit Multiplier(Context* context) : context_(context) {}

  void Run(const ops::Gemm& op);
  void Run(const ops::BatchedGemm& op);

 private:
  // A row-major matrix as it is stored. cuBLASLt reads it as its transpose, in column-major order.
  struct Matrix {
    ops::ConstTensor tensor;
    int rows;
    int columns;
    int row_stride;
    bool transposed = false;
    int64_t batch_stride = 0;
  };

  // c = epilogue(a * b + addend). Since c' = b' * a', cuBLASLt's first input is `b`.
  struct Product {
    Matrix a;
    Matrix b;
    Matrix c;
    int count = 1;
    const void* addend = nullptr;
    cublasLtEpilogue_t epilogue = CUBLASLT_EPILOGUE_DEFAULT;
    // The bias or its gradient, and GELU's input.
    const void* bias = nullptr;
    const void* auxiliary = nullptr;
  };

  struct Plan {
    Owned<cublasLtMatmulDesc_t> description;
    // Of b, a and c.
    std::array<Owned<cublasLtMatrixLayout_t>, 3> layouts;
    // Absent if the library has no kernel for it.
    std::optional<cublasLtMatmulHeuristicResult_t> kernel;
  };

  bool Start();
  // The library takes inputs of one type, so a `b` in bf16 beside an `a` in fp32 is copied.
  ops::Gemm WithWidenedWeights(ops::Gemm op);
  bool ShouldFuse(const ops::Gemm& op) const;
  // These return false if the library has no kernel for it.
  bool Multiply(const ops::Gemm& op);
  bool Multiply(const Product& x);
  Plan MakePlan(const Product& x);
  void Describe(const Matrix& matrix, int count, Owned<cublasLtMatrixLayout_t>& layout);
  template <typename T>
  void Set(const Plan& plan, cublasLtMatmulDescAttributes_t attribute, T value);
  bool Check(cublasStatus_t status);

  Context* context_;
  std::optional<CublasLt> api_;
  Owned<cublasLtHandle_t> handle_;
  std::map<std::array<int64_t, 22>, Plan> plans_;
};

}  // namespace tandem::cuda
