#include "common/codec/codec.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <random>
#include <set>

#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;

Layout ModelOf(int64_t parameters) {
  return Parse<Layout>(absl::StrCat("tensors { shape: ", parameters, " }"));
}

std::vector<std::string> EveryCodec() {
  std::vector<std::string> all = {"raw {}", "half {}", "half { format: BF16 }",
                                  "top_k { density: 1e-9 }", "top_k { density: 1 bits: 32 }"};
  for (int bits = 1; bits <= 8; ++bits) {
    all.push_back(absl::StrCat("qsgd { bits: ", bits, " }"));
    all.push_back(absl::StrCat("top_k { density: ", 0.02 * bits, " bits: ", bits, " }"));
  }
  for (int bits = 1; bits <= 4; ++bits) {
    all.push_back(absl::StrCat("casq { bits: ", bits, " buckets: ", 1 << 3 * (bits - 1),
                               " pin: ", bits % 2, " }"));
    all.push_back(absl::StrCat("casq { bits: ", bits, " ids: ENTROPY }"));
    all.push_back(absl::StrCat("top_k { density: ", 0.06 * bits * bits, " casq { bits: ", bits,
                               " buckets: 200 } }"));
  }
  for (const int bits : {4, 7, 16, 32}) all.push_back(absl::StrCat("zfp { bits: ", bits, " }"));
  for (const int stride : {1, 8, 64}) all.push_back(absl::StrCat("signs { stride: ", stride, " }"));
  all.insert(all.end(), {"qsgd { bits: 2 clip: 2.5 }", "int8 {}", "int4 {}"});
  return all;
}

struct Coded {
  std::string payload;
  Floats decoded;
  Floats residual;
};

Coded RoundTrip(const std::string& config, const Floats& values, uint64_t seed = 1) {
  const Codec codec(Parse<CodecConfig>(config));
  const int64_t n = std::ssize(values);
  Coded coded{"", Floats(n), values};
  std::string bytes(codec.Bytes(n), '\0');
  codec.Encode(coded.residual.data(), n, seed, reinterpret_cast<uint8_t*>(bytes.data()));
  coded.payload = std::string(codec.ToPayload(bytes, n));
  absl::Cord received = codec.FromPayload(absl::Cord(coded.payload), n).value();
  codec.DecodeAdd(BytesOf(received), n, 1, coded.decoded.data());
  return coded;
}

Floats Gaussian(int n, float scale, int seed = 0) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal;
  Floats values(n);
  for (float& value : values) value = scale * normal(random);
  return values;
}

double Norm(const Floats& values) {
  double sum = 0;
  for (const double value : values) sum += value * value;
  return std::sqrt(sum);
}

TEST(Codec, WhatIsDecodedPlusTheResidualIsWhatWasPutIn) {
  Floats spike(5000);
  spike[4999] = -3;
  Floats huge_range = Gaussian(4096 + 33, 1);
  for (int i = 0; i < std::ssize(huge_range); ++i)
    huge_range[i] = std::ldexp(huge_range[i], i * 7 % 230 - 140);
  const Floats inputs[] = {{},
                           {7},
                           Floats(4100, 0),
                           Floats(300, -0.25),
                           spike,
                           Gaussian(9001, 1),
                           Gaussian(4096, 1e-41),
                           Gaussian(4097, 1e-20),
                           Gaussian(255, 1e29),
                           huge_range};
  for (const std::string& config : EveryCodec()) {
    for (const Floats& input : inputs) {
      const Coded coded = RoundTrip(config, input);
      size_t wrong = 0;
      // Bit for bit: the residual is the one rounding of input - decoded.
      for (size_t i = 0; i < input.size(); ++i) {
        wrong += coded.residual[i] == input[i] - coded.decoded[i] ? 0 : 1;
      }
      EXPECT_EQ(wrong, 0) << config << " on " << input.size();
      EXPECT_LE(Norm(coded.residual), Norm(input)) << config << " on " << input.size();
    }
  }
}

TEST(Codec, ErrorFeedbackStaysBoundedAtAnyMagnitude) {
  for (const char* config : {"qsgd { bits: 1 }", "qsgd { bits: 2 }", "top_k {}", "half {}",
                             "casq {}", "top_k { casq {} }", "int4 {}", "zfp { bits: 4 }"}) {
    for (const float scale : {1e-20F, 1e20F}) {
      Floats residual(4096);
      for (int round = 0; round < 200; ++round) {
        std::ranges::transform(residual, Gaussian(4096, scale, round), residual.begin(),
                               std::plus());
        residual = RoundTrip(config, residual, round).residual;
      }
      // With nothing sent it would have reached 14.
      EXPECT_LT(Norm(residual) / Norm(Gaussian(4096, scale)), 4) << config;
    }
  }
}

TEST(Codec, TopKKeepsTheLargestAndTheFirstOfEquals) {
  for (const int k : {1, 41, 123, 1024, 4095}) {
    Floats input = Gaussian(17 * 4096, 100, k);
    for (float& value : input) value = std::round(value) + (value > 0 ? 1.0F : -1.0F);
    Floats expected(input.size());
    for (size_t first = 0; first < input.size(); first += 4096) {
      std::vector<size_t> order(4096);
      std::iota(order.begin(), order.end(), first);
      std::ranges::stable_sort(order, {}, [&](size_t i) { return -std::abs(input[i]); });
      for (int i = 0; i < k; ++i) expected[order[i]] = input[order[i]];
    }
    const std::string config = absl::StrCat("top_k { bits: 32 density: ", k / 4096.0, " }");
    EXPECT_TRUE(RoundTrip(config, input).decoded == expected) << k;
  }
}

// Which of `n` values that round carries.
std::set<int> SignsSent(int stride, int64_t round, int n) {
  const Codec codec =
      Codec(Parse<CodecConfig>(absl::StrCat("signs { stride: ", stride, " }"))).InRound(round);
  Floats values(n);
  for (int i = 0; i < n; ++i) values[i] = i % 3 == 0 ? -2 : 2;
  Floats residual = values;
  absl::Cord bytes = codec.Pack(absl::MakeSpan(residual), 0);
  Floats decoded(n);
  codec.InRound(0).DecodeAdd(bytes, n, 1, decoded.data());
  std::set<int> sent;
  for (int i = 0; i < n; ++i) {
    if (decoded[i] != 0) sent.insert(i);
    EXPECT_EQ(decoded[i] != 0 ? decoded[i] : residual[i], values[i]);
  }
  return sent;
}

TEST(Codec, SignsCarryEachValueOnceInAsManyRoundsAsTheStride) {
  constexpr int kValues = 4096 + 77;
  for (const int stride : {1, 2, 16, 32}) {
    std::vector<int> times(kValues);
    for (int64_t round = 1001; round < 1001 + stride; ++round) {
      const std::set<int> sent = SignsSent(stride, round, kValues);
      for (const int index : sent) ++times[index];
      // So a reply that is sparser than a push takes only values that the push has.
      EXPECT_TRUE(std::ranges::includes(SignsSent(std::max(stride / 2, 1), round, kValues), sent));
    }
    EXPECT_THAT(times, testing::Each(1)) << stride;
  }
}

TEST(Codec, SignsCarryEveryValueOfAWorkerThatMissesRounds) {
  for (const int every : {2, 4, 8}) {
    std::set<int> sent;
    for (int64_t round = 0; round < 256; round += every) sent.merge(SignsSent(4, round, 100));
    EXPECT_EQ(sent.size(), 100) << every;
  }
}

TEST(Codec, SignsMoveZerosInNoOneDirection) {
  Floats values(4096);
  values[0] = 4096;
  Codec(Parse<CodecConfig>("signs { stride: 1 }")).Pack(absl::MakeSpan(values), 0);
  EXPECT_NEAR(std::ranges::count(values, 1), 2048, 100);
}

TEST(Codec, TheDefaultIsSignsForMuonsMatricesUnlessTheOtherDirectionDiffers) {
  const auto signs = [](const std::string& job, int hidden) {
    const auto layout = Parse<Layout>(
        absl::StrCat("tensors { shape: 50000 } tensors { hidden: true shape: ", hidden, " }"));
    return Codec::ForPull(Parse<Job>(job), layout).has_phases();
  };
  EXPECT_TRUE(signs("optimizer { muon {} }", 60000));
  EXPECT_FALSE(signs("optimizer { muon {} }", 40000));
  EXPECT_TRUE(signs("optimizer { muon {} } model { guest {} }", 1));
  EXPECT_FALSE(signs("optimizer { muon {} } push { top_k {} }", 60000));
  EXPECT_FALSE(signs("", 60000));
  EXPECT_TRUE(signs("push { signs {} }", 1));
}

TEST(Codec, BlockIntsAreTheNearestMultiplesOfTheirBlocksUnit) {
  const Floats input = Gaussian(3 * 128 + 77, 5);
  for (const auto& [config, top] : {std::pair{"int8 {}", 127}, {"int4 {}", 7}}) {
    const Floats decoded = RoundTrip(config, input).decoded;
    for (size_t i = 0; i < input.size(); ++i) {
      double largest = 0;
      for (const float value : absl::MakeSpan(input).subspan(i / 128 * 128, 128))
        largest = std::max<double>(largest, std::abs(value));
      ASSERT_NEAR(decoded[i], std::round(input[i] / largest * top) * largest / top, 1e-5) << config;
    }
  }
}

TEST(Codec, Fp16RoundsAsTheCompilersOwnTypeDoes) {
  Floats input = Gaussian(256 * 30, 1);
  for (int i = 0; i < std::ssize(input); ++i) {
    input[i] = i % 256 == 0 ? 20000 : std::ldexp(input[i], 10 - i % 37);
  }
  const Floats decoded = RoundTrip("half {}", input).decoded;
  for (size_t i = 0; i < input.size(); ++i) {
    ASSERT_EQ(decoded[i], static_cast<float>(static_cast<_Float16>(input[i]))) << input[i];
  }
}

// Whatever the clusters and the hash, each decoded value must be the mean of all that decode to it.
TEST(Codec, CasqDecodesToBucketMeansAndKeepsSignsAndOrder) {
  Floats input = Gaussian(4096, 1);
  for (float& value : input) value *= std::abs(value);
  const Floats decoded = RoundTrip("casq { buckets: 24 }", input).decoded;
  std::map<float, Floats> buckets;
  for (size_t i = 0; i < input.size(); ++i) buckets[decoded[i]].push_back(input[i]);
  EXPECT_EQ(buckets.size(), 24);
  for (const auto& [mean, members] : buckets) {
    EXPECT_NEAR(
        std::reduce(members.begin(), members.end(), 0.0) / static_cast<double>(members.size()),
        mean, 1e-5);
    EXPECT_EQ(std::ranges::min(members) > 0, std::ranges::max(members) > 0);
  }
  // With no negative values, those clusters need only their one bucket each.
  for (float& value : input) value = std::abs(value);
  const Floats positive = RoundTrip("casq { buckets: 24 }", input).decoded;
  EXPECT_EQ(std::set(positive.begin(), positive.end()).size(), 22);
}

TEST(Codec, SignAndTernaryHaveTwoAndThreeLevels) {
  for (const auto& [config, levels] :
       {std::pair{"qsgd { bits: 1 }", 2}, {"qsgd { bits: 2 clip: 2.5 }", 3}}) {
    const Floats decoded = RoundTrip(config, Gaussian(256, 1)).decoded;
    EXPECT_EQ(std::set(decoded.begin(), decoded.end()).size(), levels);
  }
}

TEST(Codec, OnlyAnOpenDensityCanBeAdjustedAndThenWithinItsBuffers) {
  const Codec open = Codec::ForPush(Job(), ModelOf(1 << 20));
  for (int kept = -1; kept < 5000; ++kept) {
    for (const int n : {1, 77, 4096}) ASSERT_LE(open.Keeping(kept).Bytes(n), open.MostBytes(n));
  }
  EXPECT_EQ(open.Keeping(7).density(), 7.0 / 4096);
  for (const char* fixed :
       {"push { top_k {} }", "sync { local_sgd {} }", "sync { losp { merge_after: 1 } }"}) {
    EXPECT_EQ(Codec::ForPush(Parse<Job>(fixed), ModelOf(1 << 20)).Keeping(7).density(),
              123.0 / 4096)
        << fixed;
  }
}

TEST(Codec, EachHasItsSizeAndItsPrecision) {
  const Floats input = Gaussian(1 << 16, 1e6);
  const std::tuple<const char*, double, double> cases[] = {
      {"raw {}", 32, 0},
      {"half {}", 16.2, 3e-4},
      {"half { format: BF16 }", 16, 2e-3},
      {"qsgd { bits: 8 }", 8.2, 0.011},
      {"qsgd { bits: 4 }", 4.2, 0.2},
      {"qsgd { bits: 1 }", 1.2, 0.61},
      {"casq {}", 2.14, 0.42},
      {"casq { ids: ENTROPY }", 2.05, 0.42},
      // The best 4 and 8 levels for a normal variable leave 0.343 and 0.186.
      {"casq { buckets: 1 pin: false }", 2.05, 0.36},
      {"casq { bits: 3 buckets: 1 pin: false }", 3.09, 0.21},
      {"int8 {}", 8.25, 0.007},
      {"int4 {}", 4.25, 0.12},
      {"zfp {}", 16.01, 7e-5},
      {"zfp { bits: 8 }", 8.01, 0.017},
      {"zfp { bits: 4 }", 4.01, 0.27},
      {"top_k { casq {} }", 0.32, 0.91},
      {"top_k {}", 0.29, 0.91}};
  for (const auto& [config, bits_a_value, error] : cases) {
    const Coded coded = RoundTrip(config, input);
    EXPECT_LE(8.0 * static_cast<double>(coded.payload.size()) / (1 << 16), bits_a_value) << config;
    EXPECT_LE(Norm(coded.residual) / Norm(input), error) << config;
  }
}

TEST(Codec, DamagedBytesAreRefusedOrDecodeSafely) {
  std::mt19937 random(3);
  for (const std::string& config : EveryCodec()) {
    const Codec codec(Parse<CodecConfig>(config));
    const std::string good = RoundTrip(config, Gaussian(333, 1)).payload;
    for (const std::string& bad :
         {good.substr(1), good + "x", std::string(good.size(), '\xff'), std::string()}) {
      EXPECT_ERROR(codec.FromPayload(absl::Cord(bad), 333), "INVALID_ARGUMENT") << config;
    }
    for (int trial = 0; trial < 300; ++trial) {
      std::string payload = good;
      for (int i = 0; i < 2; ++i) payload[random() % payload.size()] = static_cast<char>(random());
      absl::StatusOr<absl::Cord> bytes = codec.FromPayload(absl::Cord(payload), 333);
      if (!bytes.ok()) continue;
      Floats out(4096);
      codec.DecodeAdd(BytesOf(*bytes), 333, 1, out.data());
      ASSERT_TRUE(std::ranges::all_of(out, [](float value) { return std::isfinite(value); }));
      ASSERT_EQ(std::count(out.begin() + 333, out.end(), 0), 4096 - 333) << config;
    }
  }
}

// In buffers of odd and even sizes, too large for a Cord to join them.
absl::Cord InPieces(std::string_view bytes) {
  absl::Cord pieces;
  for (size_t size = 1; !bytes.empty(); size = size % 11 + 1) {
    const std::string_view piece = bytes.substr(0, size + 512);
    pieces.Append(absl::MakeCordFromExternal(piece, [] {}));
    bytes.remove_prefix(piece.size());
  }
  return pieces;
}

TEST(Codec, APayloadMayComeInPieces) {
  for (const std::string& config : EveryCodec()) {
    const Codec codec(Parse<CodecConfig>(config));
    const Coded whole = RoundTrip(config, Gaussian(5000, 1));
    absl::Cord bytes = codec.FromPayload(InPieces(whole.payload), 5000).value();
    Floats decoded(5000);
    codec.DecodeAdd(bytes, 5000, 1, decoded.data());
    EXPECT_EQ(decoded, whole.decoded) << config;
  }
}

TEST(Codec, ANanIsFoundWhereverThePiecesPart) {
  for (int place = 0; place < 1000; ++place) {
    Floats values(1000);
    values[place] = NAN;
    const absl::Cord payload = InPieces({reinterpret_cast<const char*>(values.data()), 4000});
    ASSERT_FALSE(payload.TryFlat().has_value());
    EXPECT_ERROR(Codec::Raw().FromPayload(payload, 1000), "NaN") << place;
  }
}

TEST(Codec, OnlyBspIsUncompressedByDefault) {
  EXPECT_TRUE(Codec::ForPush(Parse<Job>("sync { bsp {} }"), ModelOf(9)).lossless());
  EXPECT_TRUE(
      Codec::ForPull(Parse<Job>("sync { bsp {} } push { top_k {} }"), ModelOf(9)).lossless());
  EXPECT_FALSE(Codec::ForPush(Job(), ModelOf(9)).lossless());
  EXPECT_FALSE(
      Codec::ForPull(Parse<Job>("sync { local_sgd {} } push { raw {} }"), ModelOf(9)).lossless());
}

TEST(Codec, TheDefaultSendsAllOfASmallModel) {
  std::vector<float> values(100, 1);
  const Codec codec = Codec::ForPush(Job(), ModelOf(100));
  std::vector<uint8_t> bytes(codec.Bytes(100));
  codec.Encode(values.data(), 100, 0, bytes.data());
  EXPECT_THAT(values, testing::Each(0));
  EXPECT_LT(Codec::ForPush(Job(), ModelOf(1 << 20)).Bytes(4096), 160);
}

}  // namespace
}  // namespace tandem
