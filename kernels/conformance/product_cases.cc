#include "kernels/conformance/product_cases.h"

#include <string>
#include <utility>

#include "absl/strings/str_cat.h"

namespace tandem::conformance {
namespace {

struct GemmCase {
  int m;
  int n;
  int k;
  bool transpose_a;
  bool transpose_b;
  bool epilogue = false;
  // Half of `a` is zeros, as after a ReLU.
  bool sparse = false;
  // Floats by which the weights and the bias lie off their alignment, as in the flat buffer.
  int offset = 0;
};

void Add(std::string name, std::function<Program(Workspace&)> build, bool large,
         std::vector<Case>& table) {
  table.push_back({std::move(name), 1e-5, std::move(build), large, /*products=*/true});
}

void AddGemm(GemmCase x, std::vector<Case>& table) {
  Add(
      absl::StrCat("gemm/", x.m, "x", x.n, "x", x.k, x.transpose_a ? "/T" : "/N",
                   x.transpose_b ? "T" : "N", x.epilogue ? "/bias_relu" : "",
                   x.sparse ? "/sparse" : "",
                   x.offset != 0 ? absl::StrCat("/offset_", x.offset) : ""),
      [x](Workspace& w) {
        const auto value = [&](int64_t /*i*/, float u) {
          return ops::Max(2 * u - 1, x.sparse ? 0.0F : -1.0F);
        };
        return Program{
            {ops::Gemm{x.m, x.n, x.k, w.Floats(int64_t{x.m} * x.k, value), x.transpose_a,
                       w.Floats(int64_t{x.k} * x.n + x.offset) + x.offset, x.transpose_b,
                       w.Floats(int64_t{x.m} * x.n),
                       x.epilogue ? w.Floats(x.n + x.offset) + x.offset : nullptr, x.epilogue}}};
      },
      x.m >= 128, table);
}

void AddConvolution(const char* name, ops::Convolution shape, std::vector<Case>& table) {
  Add(
      absl::StrCat("convolve/", name),
      [shape](Workspace& w) {
        const int64_t in = shape.window.InPixels() * shape.window.channels;
        const int64_t out = shape.window.OutPixels() * shape.out;
        const float* x = w.Floats(in);
        const float* weight = w.Floats(shape.Weights());
        const float* dy = w.Floats(out);
        return Program{{ops::Convolve{shape, x, weight, w.Floats(out), w.Floats(shape.out), true},
                        ops::ConvolveBackwardInput{shape, dy, weight, w.Floats(in)},
                        ops::ConvolveBackwardWeight{shape, x, dy, w.Floats(shape.Weights())}}};
      },
      /*large=*/false, table);
  // A library may choose Winograd's method, which loses a digit.
  table.back().tolerance = 1e-4;
}

void AddBatch(int outer, int inner, std::vector<Case>& table) {
  Add(
      absl::StrCat("batched_gemm/", outer, "x", inner),
      [=](Workspace& w) {
        constexpr int kSide = 16;
        const int row = inner * kSide;
        const int64_t stride = int64_t{kSide} * row;
        return Program{{ops::BatchedGemm{outer,
                                         inner,
                                         kSide,
                                         kSide,
                                         kSide,
                                         {w.Floats(outer * stride), stride, kSide, row},
                                         {w.Floats(outer * stride), stride, kSide, row, true},
                                         {w.Floats(outer * stride), stride, kSide, row}}}};
      },
      /*large=*/false, table);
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
  AddBatch(2, 3, table);
  AddBatch(3, 2, table);
  AddConvolution("3_channels", {{2, 9, 8, 3, 7, 2, 3}, 8}, table);
  AddConvolution("3x3", {{2, 6, 5, 16, 3, 1, 1}, 24}, table);
  AddConvolution("1x1_stride_2", {{2, 6, 6, 8, 1, 2, 0}, 16}, table);
}

}  // namespace tandem::conformance
