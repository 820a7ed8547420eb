#include "kernels/conformance/table.h"

#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"
#include "kernels/conformance/layer_cases.h"
#include "kernels/conformance/product_cases.h"

namespace tandem::conformance {
namespace {

constexpr int64_t kChunk = 262144;

void AddVectorCases(int64_t n, std::vector<Case>& table) {
  const auto add = [&](const char* name, std::function<Program(Workspace&)> build) {
    table.push_back({absl::StrCat(name, "/", n), 0, std::move(build), Suite::kRounds, n >= kChunk});
  };
  // Braced lists are evaluated in order, so each device draws the same inputs.
  const auto step = [n](Workspace& w) {
    return ops::Step{w.Floats(n), w.Floats(n), w.Floats(1, 0.5, 1), n, 0.01, 0.1};
  };
  add("fill", [n](Workspace& w) { return Program{{ops::Fill{w.Floats(n), n, 2.5}}}; });
  add("scale",
      [n](Workspace& w) { return Program{{ops::Scale{w.Floats(n), w.Floats(n), 0.3, n}}}; });
  add("add_scaled", [n](Workspace& w) {
    float* x = w.Floats(n);
    return Program{{ops::AddScaled{x, x, w.Floats(n), 0.3, n}}};
  });
  add("take_steps", [n](Workspace& w) {
    return Program{{ops::TakeSteps{w.Floats(n), 0.3, w.Floats(n), w.Floats(n), 0.4, n}}};
  });
  add("decay", [n](Workspace& w) { return Program{{ops::Decay{w.Floats(n), 0.9, n}}}; });
  add("sum_differences", [n](Workspace& w) {
    return Program{{ops::SumDifferences{w.Floats(n), w.Floats(n), w.Floats(n), 0.3, n,
                                        w.Floats(100), w.Floats(100), 100}}};
  });
  add("flag_non_finite", [n](Workspace& w) {
    Program program;
    for (const float last : {1.0F, NAN, -INFINITY, 2e30F}) {
      const float* values = w.Floats(n, [=](int64_t i, float u) { return i == n - 1 ? last : u; });
      program.ops.emplace_back(ops::FlagNonFinite{values, n, w.Zeros<int32_t>(1)});
    }
    return program;
  });
  add("clip", [n](Workspace& w) {
    float* lanes = w.Floats(ops::kNormLanes);
    return Program{
        {ops::SumSquares{w.Floats(n), n, lanes}, ops::ClipFactor{lanes, 2, w.Floats(1)}}};
  });
  add("sgd", [=](Workspace& w) { return Program{{ops::Sgd{step(w)}}}; });
  add("momentum_sgd",
      [=](Workspace& w) { return Program{{ops::MomentumSgd{step(w), w.Floats(n), 0.9}}}; });
  add("adamw", [=](Workspace& w) {
    return Program{{ops::AdamW{step(w), w.Floats(n), w.Floats(n, 0, 1), 0.1, 0.001, 1e-8, 2, 9}}};
  });
}

// Sums that take a GPU several turns of its loops.
void AddLongSumCases(std::vector<Case>& table) {
  table.push_back({"long_sums/squares", 0,
                   [](Workspace& w) {
                     constexpr int64_t kValues = 300 * ops::kNormLanes + 7;
                     return Program{
                         {ops::SumSquares{w.Floats(kValues), kValues, w.Floats(ops::kNormLanes)}}};
                   },
                   Suite::kRounds, /*large=*/true});
  table.push_back({"long_sums/rows", 5e-5,
                   [](Workspace& w) {
                     return Program{
                         {ops::SumRows{w.Tensor(int64_t{9000} * 5), 9000, 5, w.Floats(5)}}};
                   },
                   Suite::kLayers, /*large=*/true});
  for (const int ids : {2, 150}) {
    table.push_back({absl::StrCat("long_sums/embedding_of_", ids), 0,
                     [ids](Workspace& w) {
                       return Program{
                           {ops::EmbedBackward{w.Integers(100, ids), w.Tensor(int64_t{100} * 37),
                                               w.Floats(int64_t{ids} * 37), 100, 37}}};
                     },
                     Suite::kLayers});
  }
}

void AddMuonCases(std::vector<Case>& table) {
  constexpr int kSide = 67;
  constexpr int64_t kValues = int64_t{kSide} * kSide;
  const Case parts{
      "muon", 0,
      [](Workspace& w) {
        float* direction = w.Floats(kValues);
        float* lanes = w.Floats(ops::kNormLanes);
        float* factor = w.Floats(1);
        const ops::Tensor x = w.Tensor(kValues);
        return Program{{ops::MuonMomentum{w.Floats(kValues), w.Floats(1), kValues,
                                          w.Floats(kValues), 0.05, direction},
                        ops::SumSquares{direction, kValues, lanes}, ops::InverseNorm{lanes, factor},
                        ops::Normalize{direction, factor, x, kValues},
                        ops::NewtonSchulzPolynomial{w.Tensor(kValues), x, kSide},
                        ops::MuonUpdate{w.Floats(kValues), x, kValues, 0.99, 0.01}}};
      },
      Suite::kLayers};
  table.push_back(parts);
  table.push_back(AtPrecision(Precision::kBf16, parts));

  const auto add = [&](int m, int n, int k, bool transpose_a, bool transpose_b, bool symmetric) {
    table.push_back({absl::StrCat("ordered_gemm/", m, "x", n, "x", k, "/", transpose_a, transpose_b,
                                  symmetric ? "/symmetric" : ""),
                     0,
                     [=](Workspace& w) {
                       return Program{{ops::OrderedGemm{
                           m, n, k, w.Floats(int64_t{m} * k), transpose_a, w.Floats(int64_t{k} * n),
                           transpose_b, w.Floats(int64_t{m} * n), symmetric}}};
                     },
                     Suite::kLayers, /*large=*/m > 100});
  };
  add(1, 1, 1, false, false, true);
  add(9, 70, 128, false, false, false);
  add(67, 5, 300, true, true, false);
  add(70, 70, 131, false, true, true);
  add(35, 35, 17, true, false, true);
  add(256, 256, 256, false, false, true);
}

void AddCodecCases(const std::string& name, ops::Format format, std::vector<Case>& table) {
  using Values = std::function<float(int64_t, float)>;
  const auto add = [&](const char* kind, int64_t n, const Values& values) {
    table.push_back({absl::StrCat("codec/", name, "/", kind, "/", n), 0,
                     [=](Workspace& w) {
                       auto* bytes = w.Zeros<uint8_t>(EncodedBytes(format, n));
                       return Program{{ops::Encode{format, w.Floats(n, values), n, 7, bytes, 8192},
                                       ops::DecodeAdd{format, bytes, n, 0.3, w.Floats(n)}}};
                     },
                     Suite::kRounds, n >= kChunk});
  };
  const Values bell = [](int64_t /*i*/, float u) { return std::log((u + 1e-6F) / (1 - u)); };
  for (const int64_t n : {int64_t{1}, int64_t{2 * 4096 + 77}, kChunk}) add("bell", n, bell);
  add("ties", 4096 + 300, [](int64_t /*i*/, float u) { return std::floor(u * 5) - 2; });
  add("zeros", 4096 + 300, [](int64_t /*i*/, float /*u*/) { return 0.0F; });
  add("any_range", 4 * 4096, [](int64_t i, float u) {
    return std::ldexp(u - 0.5F, static_cast<int>(i / 256 * 239 / 63) - 140);
  });
}

}  // namespace

Suite SuiteOf(const ops::Op& op) {
  return std::visit(
      []<typename Op>(const Op&) {
        return ops::IsConvolution<Op> ? Suite::kConvolutions
               : ops::IsAttention<Op> ? Suite::kAttention
               : ops::UsesLibrary<Op> ? Suite::kProducts
                                      : Suite::kLayers;
      },
      op);
}

Case AtPrecision(Precision precision, Case test) {
  absl::StrAppend(&test.name, "/", NameOf(precision));
  test.precision = precision;
  // Two inputs and a result each lose all but 8 or 11 bits.
  test.tolerance = precision == Precision::kBf16 ? 0x1p-6 : 0x1p-8;
  return test;
}

std::vector<Case> Table() {
  std::vector<Case> table;
  for (const int64_t n : {int64_t{1}, int64_t{20011}, kChunk}) AddVectorCases(n, table);

  AddLongSumCases(table);
  AddMuonCases(table);
  AddProductCases(table);
  AddLayerCases(table);

  AddCodecCases("raw", {ops::Format::kRaw}, table);
  AddCodecCases("fp16", {ops::Format::kFp16}, table);
  AddCodecCases("bf16", {ops::Format::kBf16}, table);
  AddCodecCases("int8", {ops::Format::kInt8}, table);
  AddCodecCases("int4", {ops::Format::kInt4}, table);
  for (const int bits : {1, 2, 4, 8}) {
    AddCodecCases(absl::StrCat("qsgd_", bits), {ops::Format::kQsgd, bits}, table);
  }
  for (const auto& [k, bits] : {std::pair{1, 1}, {123, 2}, {700, 5}, {4096, 32}}) {
    AddCodecCases(absl::StrCat("top_", k, "_", bits), {ops::Format::kTopK, bits, k}, table);
  }
  for (const int stride : {1, 8, 64}) {
    AddCodecCases(absl::StrCat("signs_", stride),
                  {.kind = ops::Format::kSigns, .k = 4096 / stride, .phase = 43}, table);
  }
  AddCodecCases("ternary", {.kind = ops::Format::kQsgd, .bits = 2, .clip = 2.5}, table);
  for (const int bits : {1, 2, 3, 4}) {
    AddCodecCases(absl::StrCat("casq_", bits),
                  {.kind = ops::Format::kCasq, .bits = bits, .buckets = 40, .pin = bits < 4},
                  table);
  }
  AddCodecCases("top_123_casq_2",
                {.kind = ops::Format::kTopKCasq, .bits = 2, .k = 123, .buckets = 400, .pin = true},
                table);
  AddCodecCases("top_1000_casq_4",
                {.kind = ops::Format::kTopKCasq, .bits = 4, .k = 1000, .buckets = 40}, table);
  return table;
}

}  // namespace tandem::conformance
