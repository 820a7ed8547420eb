// Runs matrix products through cuBLAS, and through cuBLASLt where it can fuse the bias and the
// ReLU. Not thread-safe.
#pragma once

#include <cublasLt.h>

#include <array>
#include <map>
#include <optional>

#include "kernels/cuda/blas_arguments.h"
#include "kernels/cuda/context.h"
#include "kernels/device.h"

namespace tandem::cuda {

class Multiplier {
 public:
  explicit Multiplier(Context* context) : context_(context) {}

  void Start();
  void Run(const ops::Gemm& op, Precision precision);
  void Run(const ops::BatchedGemm& op, Precision precision);

 private:
  // How one shape is fused. It is worked out the first time the shape is seen.
  struct Fusion {
    Owned<cublasLtMatmulDesc_t, cublasLtMatmulDescDestroy> product;
    std::array<Owned<cublasLtMatrixLayout_t, cublasLtMatrixLayoutDestroy>, 3> layouts;
    // Absent if the library has no kernel for it.
    std::optional<cublasLtMatmulHeuristicResult_t> kernel;
  };

  struct Types {
    cudaDataType_t inputs;
    cublasComputeType_t compute;
  };

  void Multiply(const BlasArguments& x, Types types);
  // Returns whether it could.
  bool MultiplyFused(const BlasArguments& x, Types types, const ops::Gemm& op);
  void Prepare(Fusion& fusion, const BlasArguments& x, Types types, const ops::Gemm& op);
  template <typename T>
  void Set(Fusion& fusion, cublasLtMatmulDescAttributes_t attribute, T value);

  Context* context_;
  Owned<cublasHandle_t, cublasDestroy_v2> blas_;
  Owned<cublasLtHandle_t, cublasLtDestroy> fuser_;
  std::map<std::array<int, 8>, Fusion> fusions_;
};

}  // namespace tandem::cuda
