// Holds the CPU back end to the scalar reference, and both to finite differences.

#include <cmath>
#include <set>
#include <variant>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"

namespace tandem::conformance {
namespace {

const Suites kModelSuites = {Suite::kLayers, Suite::kProducts, Suite::kConvolutions,
                             Suite::kAttention};

TEST(Conformance, EveryOpHasARow) {
  const auto device = NewStrictDevice();
  std::set<size_t> seen;
  for (const Case& test : Table()) {
    if (test.large) continue;
    Workspace workspace(device.get(), test.type());
    for (const ops::Op& op : test.build(workspace).ops) seen.insert(op.index());
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<ops::AnyOp>);
}

TEST(Conformance, ACaseNeedsNoLibraryBeyondItsSuite) {
  const auto device = NewStrictDevice();
  for (const Case& test : Table()) {
    if (test.large) continue;
    Workspace workspace(device.get(), test.type());
    for (const ops::Op& op : test.build(workspace).ops)
      EXPECT_TRUE(SuiteOf(op) == Suite::kLayers || SuiteOf(op) == test.suite) << test.name;
  }
}

// The CPU runs ops on bf16 tensors even where it has no instructions for them.
TEST(Conformance, TheCpuAgreesWithTheReferenceOnEveryInstructionSet) {
  const auto reference = NewStrictDevice();
  const auto device = NewCpuDevice(1);
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_SSE2, HWY_AVX2, HWY_AVX3, HWY_NEON_WITHOUT_AES}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    const char* name = target == HWY_NEON_WITHOUT_AES ? "NEON" : hwy::TargetName(target);
    EXPECT_NE(device->Description().find(name), std::string::npos);
    for (const Case& test : Table()) {
      if (test.large) continue;
      EXPECT_EQ(Compare(test, *device, *reference), absl::OkStatus());
    }
  }
  hwy::SetSupportedTargetsForTest(0);
}

TEST(Conformance, TheCpuAgreesWithTheReferenceOnSeveralThreads) {
  const auto reference = NewStrictDevice();
  const auto device = NewCpuDevice(3);
  for (const Case& test : Table()) EXPECT_EQ(Compare(test, *device, *reference), absl::OkStatus());
}

TEST(Conformance, GradientsMatchFiniteDifferences) {
  for (const auto& device : {NewStrictDevice(), NewCpuDevice(1)}) {
    for (const Case& test : Table()) {
      if (test.large) continue;
      EXPECT_EQ(CheckGradients(test, *device), absl::OkStatus());
    }
  }
}

// Claims to have every precision, and keeps that many bits of the results of its products.
class RoundingDevice final : public Device {
 public:
  explicit RoundingDevice(int bits) : bits_(bits) {}

  std::string Description() const override { return "a rounding device"; }
  bool SharesHostMemory() const override { return true; }
  Precision SetPrecision(Precision wanted) override { return wanted; }
  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    return cpu_->Allocate(memory, bytes);
  }
  void Free(Memory memory, void* data) override { cpu_->Free(memory, data); }
  absl::Span<char> StagingBuffer() override { return {}; }
  void BeginGraph() override {}
  void EndGraph() override {}
  void Copy(Stream /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  std::unique_ptr<Event> NewEvent() override { return cpu_->NewEvent(); }
  void RunOn(Stream /*stream*/, const ops::Op& op) override {
    cpu_->Run(op);
    const auto* gemm = std::get_if<ops::Gemm>(&op);
    const uint32_t unit = 1U << (24 - bits_);
    for (int64_t i = 0; gemm != nullptr && i < Items(*gemm); ++i)
      gemm->c.Set(i, ops::FloatOf((ops::BitsOf(gemm->c[i]) + unit / 2) & ~(unit - 1)));
  }

 private:
  int bits_;
  std::unique_ptr<Device> cpu_ = NewCpuDevice(1);
};

TEST(Conformance, ALowerPrecisionPassesOnlyIfItIsAsExactAsItShouldBe) {
  for (const auto& [wanted, bits] : {std::pair{Precision::kBf16, 8}, {Precision::kTf32, 11}}) {
    RoundingDevice right(bits);
    EXPECT_EQ(SelfCheck(right, wanted, kModelSuites), absl::OkStatus());
    RoundingDevice wrong(bits - 4);
    EXPECT_TRUE(absl::IsDataLoss(SelfCheck(wrong, wanted, kModelSuites)));
  }
}

TEST(Conformance, TheCpuHasBf16RightOrNotAtAll) {
  const auto device = NewCpuDevice(1);
  const absl::Status status = SelfCheck(*device, Precision::kBf16, kModelSuites);
  EXPECT_TRUE(status.ok() || absl::IsUnimplemented(status)) << status;
  EXPECT_EQ(device->Description().ends_with("bf16)"), status.ok());
}

TEST(Bf16, RoundsToTheNearestEvenAndKeepsWhatIsNotFinite) {
  const auto round = [](float value) { return ops::Widen(ops::Narrow<ops::Bf16>(value)); };
  EXPECT_EQ(round(1 + 0x1p-8F), 1);
  EXPECT_EQ(round(1 + 0x3p-8F), 1 + 0x1p-6F);
  EXPECT_EQ(round(-INFINITY), -INFINITY);
  for (const uint32_t nan : {0x7fffffffU, 0xffffffffU, 0x7f800001U})
    EXPECT_TRUE(std::isnan(round(ops::FloatOf(nan))));
}

TEST(Conformance, AWrongResultIsCaught) {
  float value = 1;
  const Case drifting{"drifting", 1e-5, [&](Workspace& w) {
                        return Program{{ops::Fill{w.Floats(3), 3, value += 1e-3}}};
                      }};
  EXPECT_FALSE(Compare(drifting, *NewCpuDevice(1), *NewStrictDevice()).ok());
}

}  // namespace
}  // namespace tandem::conformance
