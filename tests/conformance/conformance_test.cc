// Holds the CPU back end to the scalar reference, and both to finite differences.

#include <set>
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

TEST(Conformance, AWrongResultIsCaught) {
  float value = 1;
  const Case drifting{"drifting", 1e-5, [&](Workspace& w) {
                        return Program{{ops::Fill{w.Floats(3), 3, value += 1e-3}}};
                      }};
  EXPECT_FALSE(Compare(drifting, *NewCpuDevice(1), *NewStrictDevice()).ok());
}

}  // namespace
}  // namespace tandem::conformance
