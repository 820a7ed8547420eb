#include "kernels/conformance/product_cases.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tandem::conformance {
namespace {

using ops::Activation;

struct GemmCase {
  int m;
  int n;
  int k;
  bool transpose_a;
  bool transpose_b;
  bool epilogue = false;
  // Half of `a` is zeros, as after a ReLU.
  bool sparse = false;
  // Elements by which the weights and the bias lie off their alignment, as in the flat buffer.
  int offset = 0;
};

void AddAtEachPrecision(const Case& test, std::vector<Case>& table) {
  table.push_back(test);
  for (const Precision precision : {Precision::kTf32, Precision::kBf16})
    table.push_back(AtPrecision(precision, test));
}

void AddGemm(GemmCase x, std::vector<Case>& table) {
  const auto build = [x](Workspace& w) {
    const auto value = [&](int64_t /*i*/, float u) {
      return ops::Max(2 * u - 1, x.sparse ? 0.0F : -1.0F);
    };
    return Program{{ops::Gemm{x.m, x.n, x.k, w.Tensor(int64_t{x.m} * x.k, value), x.transpose_a,
                              w.Tensor(int64_t{x.k} * x.n + x.offset) + x.offset, x.transpose_b,
                              w.Tensor(int64_t{x.m} * x.n),
                              x.epilogue ? w.Tensor(x.n + x.offset) + x.offset : ops::Tensor(),
                              x.epilogue ? Activation::kRelu : Activation::kNone}}};
  };
  AddAtEachPrecision({absl::StrCat("gemm/", x.m, "x", x.n, "x", x.k, x.transpose_a ? "/T" : "/N",
                                   x.transpose_b ? "T" : "N", x.epilogue ? "/bias_relu" : "",
                                   x.sparse ? "/sparse" : "",
                                   x.offset != 0 ? absl::StrCat("/offset_", x.offset) : ""),
                      1e-5, build, Suite::kProducts, x.m >= 128},
                     table);
}

// Each of the other things that a layer asks of a product.
void AddEpilogues(int m, int n, int k, std::vector<Case>& table) {
  const auto build = [=](Workspace& w) {
    const int64_t size = int64_t{m} * n;
    const ops::Tensor a = w.Tensor(int64_t{m} * k, -0.5, 0.5);
    const ops::Tensor b = w.Tensor(int64_t{k} * n);
    float* sum = w.Floats(size);
    return Program{{
        ops::Gemm{m, n, k, a, false, b, false, w.Tensor(size), w.Tensor(n), Activation::kGelu,
                  w.Tensor(size)},
        ops::Gemm{m,
                  n,
                  k,
                  a,
                  false,
                  b,
                  true,
                  w.Tensor(size),
                  {},
                  Activation::kGeluBackward,
                  w.Tensor(size, -3, 3)},
        ops::Gemm{m, n, k, a, false, b, false, w.Tensor(size), w.Tensor(n), {}, {}, w.Tensor(size)},
        ops::Gemm{m, n, k, a, false, b, true, w.Floats(size), w.Floats(n)},
        ops::Gemm{m, n, k, a, true, b, false, sum, {}, {}, {}, sum},
        ops::Gemm{m, n, k, a, true, b, false, w.Floats(size), {}, {}, {}, {}, w.Floats(m)},
        ops::Gemm{m, n, k, a, true, b, false, w.Floats(size), {}, {}, {}, {}, nullptr, w.Floats(n)},
    }};
  };
  AddAtEachPrecision({absl::StrCat("epilogues/", m, "x", n, "x", k), 1e-5, build, Suite::kProducts},
                     table);
}

// Activations in fp32, and frozen weights in bf16.
void AddWideningGemm(int m, int n, int k, std::vector<Case>& table) {
  const auto build = [=](Workspace& w) {
    const int64_t size = int64_t{m} * n;
    const float* a = w.Floats(int64_t{m} * k);
    const ops::Tensor b(w.Zeros<ops::Bf16>(int64_t{k} * n), ops::DType::kBf16);
    float* sum = w.Floats(size);
    return Program{{
        ops::Cast{w.Floats(int64_t{k} * n), b, int64_t{k} * n},
        ops::Gemm{m, n, k, a, false, b, true, w.Floats(size), w.Floats(n)},
        ops::Gemm{m, n, k, a, false, b, true, w.Floats(size), {}, {}, {}, w.Floats(size)},
        ops::Gemm{m, n, k, a, false, b, false, sum, {}, {}, {}, sum},
        ops::Gemm{m, n, k, a, true, b, false, w.Floats(size)},
    }};
  };
  table.push_back(
      {absl::StrCat("widening/", m, "x", n, "x", k), 1e-5, build, Suite::kProducts, k > 1000});
}

void AddConvolution(const char* name, ops::Convolution shape, std::vector<Case>& table) {
  const auto build = [shape](Workspace& w) {
    const int64_t in = shape.window.InPixels() * shape.window.channels;
    const int64_t out = shape.window.OutPixels() * shape.out;
    const ops::Tensor x = w.Tensor(in);
    const float* weight = w.Floats(shape.Weights());
    const ops::Tensor dy = w.Tensor(out);
    return Program{{ops::Convolve{shape, x, weight, w.Tensor(out), w.Floats(shape.out), true},
                    ops::ConvolveBackwardInput{shape, dy, weight, w.Tensor(in)},
                    ops::ConvolveBackwardWeight{shape, x, dy, w.Floats(shape.Weights())}}};
  };
  AddAtEachPrecision(
      {absl::StrCat("convolve/", name), kConvolutionTolerance, build, Suite::kConvolutions}, table);
}

// With `document` above 0, the sequences are cut from a run of documents of that many tokens.
void AddAttention(ops::AttentionShape s, int document, std::vector<Case>& table) {
  const auto build = [s, document](Workspace& w) {
    std::vector<int32_t> positions(s.Tokens());
    for (int i = 0; document > 0 && i < s.Tokens(); ++i)
      positions[i] = std::min(i % s.length, i % document);
    const ops::Attention forward{s,
                                 w.Tensor(s.Tokens() * s.InputWidth(), -1.5, 1.5),
                                 w.Tensor(s.Tokens() * s.OutputWidth()),
                                 w.Floats(s.Tokens() * s.heads),
                                 {},
                                 document > 0 ? w.Integers(positions) : nullptr};
    return Program{{forward, ops::AttentionBackward{forward, w.Tensor(s.Tokens() * s.OutputWidth()),
                                                    w.Tensor(s.Tokens() * s.InputWidth())}}};
  };
  AddAtEachPrecision({absl::StrCat("attend/", s.sequences, "x", s.length, "x", s.heads, "_of_",
                                   s.kv_heads, "x", s.head_size, document > 0 ? "_documents" : ""),
                      2e-5, build, Suite::kAttention},
                     table);
}

}  // namespace

void AddProductCases(std::vector<Case>& table) {
  for (const bool a : {false, true}) {
    for (const bool b : {false, true}) {
      AddGemm({1, 1, 1, a, b}, table);
      AddGemm({33, 10, 71, a, b, true}, table);
      AddGemm({40, 144, 136, a, b, true, true}, table);
    }
  }
  for (const int offset : {1, 4}) AddGemm({24, 32, 16, false, true, true, false, offset}, table);
  for (const bool sparse : {false, true})
    AddGemm({128, 256, 784, false, true, true, sparse}, table);
  AddEpilogues(24, 32, 72, table);
  AddEpilogues(7, 13, 70, table);
  AddWideningGemm(7, 13, 21, table);
  AddWideningGemm(23, 150, 48, table);
  AddWideningGemm(13, 70, 1601, table);
  AddConvolution("3_channels", {{2, 9, 8, 3, 7, 2, 3}, 8}, table);
  AddConvolution("3x3", {{2, 6, 5, 16, 3, 1, 1}, 24}, table);
  AddConvolution("1x1_stride_2", {{2, 6, 6, 8, 1, 2, 0}, 16}, table);
  AddAttention({2, 64, 2, 2, 64}, 0, table);
  AddAttention({1, 150, 4, 2, 16}, 0, table);
  AddAttention({3, 1, 3, 1, 5}, 0, table);
  // Whole blocks of keys are hidden from the last queries.
  AddAttention({2, 160, 2, 1, 16}, 137, table);
  AddAttention({2, 37, 2, 2, 8}, 17, table);
}

}  // namespace tandem::conformance
