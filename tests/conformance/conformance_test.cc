// Holds the CPU back end to the scalar reference, and both to finite differences.

#include <map>
#include <set>
#include <span>
#include <variant>

#include "gtest/gtest.h"
#include "hwy/targets.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/reference/strict_device.h"

namespace tandem::conformance {
namespace {

TEST(Conformance, EveryOpHasARow) {
  const auto device = NewStrictDevice();
  std::set<size_t> seen;
  for (const Case& test : Table()) {
    if (test.large) continue;
    Workspace workspace(device.get());
    for (const ops::Op& op : test.build(workspace).ops) seen.insert(op.index());
  }
  EXPECT_EQ(seen.size(), std::variant_size_v<ops::Op>);
}

TEST(Conformance, TheCpuAgreesWithTheReferenceOnEveryInstructionSet) {
  const auto reference = NewStrictDevice();
  const auto device = NewCpuDevice(1);
  const int64_t supported = hwy::SupportedTargets();
  for (const int64_t target : {HWY_SSE2, HWY_AVX2, HWY_AVX3}) {
    if ((supported & target) == 0) continue;
    hwy::SetSupportedTargetsForTest(target);
    EXPECT_NE(device->Description().find(hwy::TargetName(target)), std::string::npos);
    EXPECT_EQ(SelfCheck(*device, *reference), absl::OkStatus());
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

// Claims to have bf16, and keeps that many bits of the inputs of its products.
class RoundingDevice final : public Device {
 public:
  explicit RoundingDevice(int bits) : bits_(bits) {}

  std::string Description() const override { return "a rounding device"; }
  bool SharesHostMemory() const override { return true; }
  Precision SetPrecision(Precision wanted) override { return precision = wanted; }
  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    absl::StatusOr<void*> data = cpu_->Allocate(memory, bytes);
    buffers_[data.value()] = bytes / sizeof(float);
    return data;
  }
  void Free(Memory memory, void* data) override {
    buffers_.erase(data);
    cpu_->Free(memory, data);
  }
  void Copy(Stream /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  std::unique_ptr<Event> NewEvent() override { return cpu_->NewEvent(); }
  void Run(const ops::Op& op) override {
    Round();
    cpu_->Run(op);
    Round();
  }

  Precision precision = Precision::kFp32;

 private:
  void Round() const {
    const uint32_t unit = 1U << (24 - bits_);
    for (const auto& [data, n] : buffers_) {
      for (float& value : std::span(static_cast<float*>(data), n))
        value = ops::FloatOf((ops::BitsOf(value) + unit / 2) & ~(unit - 1));
    }
  }

  int bits_;
  std::unique_ptr<Device> cpu_ = NewCpuDevice(1);
  std::map<void*, size_t> buffers_;
};

TEST(Conformance, ALowerPrecisionIsKeptOnlyIfItIsAsExactAsItShouldBe) {
  for (const auto& [wanted, bits] : {std::pair{Precision::kBf16, 8}, {Precision::kTf32, 11}}) {
    RoundingDevice right(bits);
    EXPECT_EQ(TryPrecision(right, wanted, *NewCpuDevice(1)), absl::OkStatus());
    EXPECT_EQ(right.precision, wanted);
    RoundingDevice wrong(bits - 4);
    EXPECT_FALSE(TryPrecision(wrong, wanted, *NewCpuDevice(1)).ok());
    EXPECT_EQ(wrong.precision, Precision::kFp32);
  }
}

TEST(Conformance, TheCpuHasBf16RightOrNotAtAll) {
  const auto device = NewCpuDevice(1);
  const absl::Status status = TryPrecision(*device, Precision::kBf16, *NewStrictDevice());
  EXPECT_TRUE(status.ok() || absl::IsUnimplemented(status)) << status;
  EXPECT_EQ(device->Description().ends_with("bf16)"), status.ok());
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
