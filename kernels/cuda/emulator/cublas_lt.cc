// cuBLASLt's matrix product, as its manual defines it: column-major, with an epilogue.

#include <cublasLt.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <map>
#include <numbers>
#include <vector>

#include "absl/strings/match.h"
#include "kernels/cuda/emulator/emulator.h"
#include "kernels/ops/tensor.h"

namespace tandem::emulator {
namespace {

// A descriptor's attributes, by their number.
struct Attributes {
  cublasStatus_t Set(int attribute, const void* value, size_t bytes, bool wide) {
    Require(bytes == (wide ? 8 : 4), "an attribute of cuBLASLt has the wrong size");
    std::memcpy(&(values[attribute] = 0), value, bytes);
    return CUBLAS_STATUS_SUCCESS;
  }
  int64_t Get(int attribute, int64_t otherwise = 0) const {
    return values.contains(attribute) ? values.at(attribute) : otherwise;
  }
  void* Pointer(int attribute) const { return std::bit_cast<void*>(Get(attribute)); }

  std::map<int, int64_t> values;
};

struct Layout : Attributes {
  int64_t Count() const { return Get(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, 1); }
  int64_t Stride() const { return Get(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET); }
  void Check(const void* data, uint64_t alignment) const {
    Require(leading >= rows, "a leading dimension is too small");
    Require(reinterpret_cast<uintptr_t>(data) % alignment == 0,
            "a matrix is less aligned than its kernel was promised");
    Require(IsOnDevice(data, ((Count() - 1) * Stride() + (columns - 1) * leading + rows) *
                                 ops::SizeOf(type)),
            "a matrix must lie in one buffer of the device");
  }

  ops::DType type;
  int64_t rows;
  int64_t columns;
  int64_t leading;
};

template <typename T, typename Handle>
T& As(Handle handle) {
  return *reinterpret_cast<T*>(handle);
}

template <typename Handle, typename T>
cublasStatus_t New(Handle* handle, T value) {
  *handle = reinterpret_cast<Handle>(new T(std::move(value)));
  return CUBLAS_STATUS_SUCCESS;
}

template <typename T, typename Handle>
cublasStatus_t Delete(Handle handle) {
  delete &As<T>(handle);
  return CUBLAS_STATUS_SUCCESS;
}

// GELU and its slope, from the manual's formula.
double Tanh(double x) {
  return std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x));
}
double Gelu(double x) { return x * (1 + Tanh(x)) / 2; }
double GeluSlope(double x) { return (Gelu(x + 1e-5) - Gelu(x - 1e-5)) / 2e-5; }

// d[m, n] += a[m, k] * b[k, n], all dense and column-major. A clone is chosen before
// ThreadSanitizer has started, which that does not survive.
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
[[gnu::target_clones("avx2", "default")]]
#endif
void AddProduct(const float* __restrict a, const float* b, float* __restrict d, int64_t m,
                int64_t n, int64_t k) {
  constexpr int64_t kDepth = 32;
  for (int64_t first = 0; first < k; first += kDepth) {
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t l = first; l < std::min(first + kDepth, k); ++l) {
        for (int64_t i = 0; i < m; ++i) d[j * m + i] += a[l * m + i] * b[j * k + l];
      }
    }
  }
}

struct Matmul {
  bool Has(cublasLtEpilogue_t part) const { return (epilogue & part) == part; }

  // op(x), dense and in fp32, with as many bits as the arithmetic reads.
  std::vector<float> Load(const void* data, const Layout& x, bool transposed, int64_t batch) const {
    const ops::ConstTensor stored = ops::ConstTensor(data, x.type) + batch * x.Stride();
    const uint32_t kept_bits = tf32 ? ~0U << 13 : ~0U;
    std::vector<float> dense(x.rows * x.columns);
    for (int64_t j = 0; j < x.columns; ++j) {
      for (int64_t i = 0; i < x.rows; ++i) {
        dense[transposed ? i * x.columns + j : j * x.rows + i] =
            ops::FloatOf((ops::BitsOf(stored[j * x.leading + i]) + ~kept_bits / 2) & kept_bits);
      }
    }
    return dense;
  }

  void Run(int64_t batch) const {
    const int64_t m = out.rows;
    const int64_t n = out.columns;
    const int64_t k = transpose_a ? first.rows : first.columns;
    const std::vector<float> left = Load(a, first, transpose_a, batch);
    const std::vector<float> right = Load(b, second, transpose_b, batch);
    std::vector<float> product(m * n);
    AddProduct(left.data(), right.data(), product.data(), m, n, k);
    for (int64_t j = 0; j < n; ++j) {
      for (int64_t i = 0; i < m; ++i) {
        const int64_t at = batch * out.Stride() + j * out.leading + i;
        double value = product[j * m + i];
        if (beta != 0) value += beta * ops::ConstTensor(c, out.type)[at];
        if (Has(CUBLASLT_EPILOGUE_BIAS)) value += bias[i];
        if (Has(CUBLASLT_EPILOGUE_RELU)) value = std::max(value, 0.0);
        if (Has(CUBLASLT_EPILOGUE_GELU_AUX))
          auxiliary.Set(j * auxiliary_leading + i, static_cast<float>(value));
        if (Has(CUBLASLT_EPILOGUE_GELU)) value = Gelu(value);
        if (Has(CUBLASLT_EPILOGUE_DGELU)) value *= GeluSlope(auxiliary[j * auxiliary_leading + i]);
        ops::Tensor(d, out.type).Set(at, static_cast<float>(value));
      }
    }
    const bool of_a = Has(CUBLASLT_EPILOGUE_BGRADA);
    for (int64_t i = 0; i < (of_a ? m : Has(CUBLASLT_EPILOGUE_BGRADB) ? n : 0); ++i) {
      float sum = 0;
      for (int64_t l = 0; l < k; ++l) sum += of_a ? left[l * m + i] : right[i * k + l];
      bias.Set(i, sum);
    }
  }

  Layout first, second, out;
  const void *a, *b, *c;
  void* d;
  bool transpose_a, transpose_b, tf32;
  float beta;
  int64_t epilogue;
  ops::Tensor bias, auxiliary;
  int64_t auxiliary_leading;
};

constexpr size_t kWorkspace = 1000;

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)
extern "C" {

const char* cublasLtGetStatusString(cublasStatus_t /*status*/) { return "not supported"; }
cublasStatus_t cublasLtCreate(cublasLtHandle_t* handle) { return New(handle, Attributes()); }
cublasStatus_t cublasLtDestroy(cublasLtHandle_t handle) { return Delete<Attributes>(handle); }

cublasStatus_t cublasLtMatmulDescCreate(cublasLtMatmulDesc_t* description,
                                        cublasComputeType_t compute, cudaDataType_t scale) {
  Require(scale == CUDA_R_32F, "only scales in fp32 are emulated");
  return New(description, Attributes{{{CUBLASLT_MATMUL_DESC_COMPUTE_TYPE, compute}}});
}
cublasStatus_t cublasLtMatmulDescDestroy(cublasLtMatmulDesc_t description) {
  return Delete<Attributes>(description);
}
cublasStatus_t cublasLtMatmulDescSetAttribute(cublasLtMatmulDesc_t description,
                                              cublasLtMatmulDescAttributes_t attribute,
                                              const void* value, size_t bytes) {
  return As<Attributes>(description)
      .Set(attribute, value, bytes,
           attribute == CUBLASLT_MATMUL_DESC_BIAS_POINTER ||
               attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER ||
               attribute == CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD);
}

cublasStatus_t cublasLtMatrixLayoutCreate(cublasLtMatrixLayout_t* layout, cudaDataType type,
                                          uint64_t rows, uint64_t columns, int64_t leading) {
  return New(layout, Layout{{},
                            type == CUDA_R_16BF ? ops::DType::kBf16 : ops::DType::kFp32,
                            static_cast<int64_t>(rows),
                            static_cast<int64_t>(columns),
                            leading});
}
cublasStatus_t cublasLtMatrixLayoutDestroy(cublasLtMatrixLayout_t layout) {
  return Delete<Layout>(layout);
}
cublasStatus_t cublasLtMatrixLayoutSetAttribute(cublasLtMatrixLayout_t layout,
                                                cublasLtMatrixLayoutAttribute_t attribute,
                                                const void* value, size_t bytes) {
  return As<Layout>(layout).Set(attribute, value, bytes,
                                attribute == CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET);
}

cublasStatus_t cublasLtMatmulPreferenceCreate(cublasLtMatmulPreference_t* preference) {
  return New(preference, Attributes());
}
cublasStatus_t cublasLtMatmulPreferenceDestroy(cublasLtMatmulPreference_t preference) {
  return Delete<Attributes>(preference);
}
cublasStatus_t cublasLtMatmulPreferenceSetAttribute(cublasLtMatmulPreference_t preference,
                                                    cublasLtMatmulPreferenceAttributes_t attribute,
                                                    const void* value, size_t bytes) {
  return As<Attributes>(preference)
      .Set(attribute, value, bytes, attribute == CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES);
}

// The chosen kernel needs all the alignment that it was promised.
cublasStatus_t cublasLtMatmulAlgoGetHeuristic(
    cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description, cublasLtMatrixLayout_t /*a*/,
    cublasLtMatrixLayout_t /*b*/, cublasLtMatrixLayout_t /*c*/, cublasLtMatrixLayout_t /*d*/,
    cublasLtMatmulPreference_t preference, int /*wanted*/, cublasLtMatmulHeuristicResult_t* results,
    int* found) {
  const bool fused =
      As<Attributes>(description).Get(CUBLASLT_MATMUL_DESC_EPILOGUE) > CUBLASLT_EPILOGUE_DEFAULT;
  *found = fused && absl::StrContains(settings().refuse, "epilogues") ? 0 : 1;
  *results = {.workspaceSize = kWorkspace};
  for (int i = 0; i < 4; ++i) {
    results->algo.data[i] =
        As<Attributes>(preference).Get(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES + i, 256);
  }
  return *found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : CUBLAS_STATUS_SUCCESS;
}

cublasStatus_t cublasLtMatmul(cublasLtHandle_t /*handle*/, cublasLtMatmulDesc_t description,
                              const void* alpha, const void* a, cublasLtMatrixLayout_t a_layout,
                              const void* b, cublasLtMatrixLayout_t b_layout, const void* beta,
                              const void* c, cublasLtMatrixLayout_t c_layout, void* d,
                              cublasLtMatrixLayout_t d_layout, const cublasLtMatmulAlgo_t* kernel,
                              void* workspace, size_t workspace_bytes, cudaStream_t stream) {
  const auto& given = As<Attributes>(description);
  const auto& out = As<Layout>(d_layout);
  const Matmul x{As<Layout>(a_layout),
                 As<Layout>(b_layout),
                 out,
                 a,
                 b,
                 c,
                 d,
                 given.Get(CUBLASLT_MATMUL_DESC_TRANSA) == CUBLAS_OP_T,
                 given.Get(CUBLASLT_MATMUL_DESC_TRANSB) == CUBLAS_OP_T,
                 given.Get(CUBLASLT_MATMUL_DESC_COMPUTE_TYPE) == CUBLAS_COMPUTE_32F_FAST_TF32,
                 *static_cast<const float*>(beta),
                 given.Get(CUBLASLT_MATMUL_DESC_EPILOGUE),
                 {given.Pointer(CUBLASLT_MATMUL_DESC_BIAS_POINTER), out.type},
                 {given.Pointer(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER), out.type},
                 given.Get(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD)};
  Require(*static_cast<const float*>(alpha) == 1 && c_layout == d_layout,
          "only an alpha of 1, and one layout for C and D, are emulated");
  Require((x.transpose_a ? x.first.columns : x.first.rows) == out.rows &&
              (x.transpose_b ? x.second.rows : x.second.columns) == out.columns &&
              (x.transpose_a ? x.first.rows : x.first.columns) ==
                  (x.transpose_b ? x.second.columns : x.second.rows) &&
              x.first.Count() == out.Count() && x.second.Count() == out.Count(),
          "the sizes of a product must agree");
  Require(x.first.type == x.second.type &&
              (x.first.type == ops::DType::kBf16 ? !x.tf32 : out.type == ops::DType::kFp32),
          "cuBLASLt has no product for these types");
  Require(!(x.Has(CUBLASLT_EPILOGUE_BGRADA) && x.transpose_a) &&
              !(x.Has(CUBLASLT_EPILOGUE_BGRADB) && !x.transpose_b),
          "a bias's gradient needs its input stored along k");
  Require(reinterpret_cast<uintptr_t>(x.bias.data) % 16 == 0 &&
              reinterpret_cast<uintptr_t>(x.auxiliary.data) % 16 == 0 &&
              x.auxiliary_leading % 8 == 0,
          "an epilogue's buffers must be aligned");
  Require(workspace_bytes >= kWorkspace && IsOnDevice(workspace, workspace_bytes) &&
              reinterpret_cast<uintptr_t>(workspace) % 256 == 0,
          "a product needs its workspace, aligned to 256 bytes");
  x.first.Check(a, kernel->data[0]);
  x.second.Check(b, kernel->data[1]);
  out.Check(c, kernel->data[2]);
  out.Check(d, kernel->data[3]);
  QueueLaunch(stream, [x] {
    for (int64_t batch = 0; batch < x.out.Count(); ++batch) x.Run(batch);
  });
  return CUBLAS_STATUS_SUCCESS;
}

}  // extern "C"
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

}  // namespace tandem::emulator
