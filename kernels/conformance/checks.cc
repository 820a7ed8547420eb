#include "kernels/conformance/checks.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <vector>

#include "absl/strings/str_format.h"
#include "kernels/reference/strict_device.h"
#include "kernels/transfer.h"

namespace tandem::conformance {
namespace {

using Contents = Workspace::Contents;

absl::Status Execute(const Program& program, const Workspace& workspace, Device& device) {
  if (!workspace.status().ok()) return workspace.status();
  for (const ops::Op& op : program.ops) device.Run(op);
  return device.Synchronize();
}

absl::StatusOr<std::vector<Contents>> Results(const Case& test, Device& device) {
  Workspace workspace(&device, test.type());
  absl::Status status = Execute(test.build(workspace), workspace, device);
  if (!status.ok()) return status;
  return workspace.ReadAll();
}

// Empty if the two agree.
std::string Difference(const Contents& actual, const Contents& expected, double tolerance) {
  if (actual.bytes == expected.bytes) return "";
  if (tolerance == 0 || !expected.type.has_value()) {
    return absl::StrFormat(
        "byte %d differs",
        std::ranges::mismatch(actual.bytes, expected.bytes).in1 - actual.bytes.begin());
  }
  const auto at = [](const Contents& contents, size_t i) -> double {
    return ops::ConstTensor(contents.bytes.data(), *contents.type)[static_cast<int64_t>(i)];
  };
  const size_t n = expected.bytes.size() / ops::SizeOf(*expected.type);
  double largest = 0;
  for (size_t i = 0; i < n; ++i) largest = std::max(largest, std::abs(at(expected, i)));
  for (size_t i = 0; i < n; ++i) {
    if (!(std::abs(at(actual, i) - at(expected, i)) <= tolerance * largest)) {
      return absl::StrFormat("value %d is %g and not %g", i, at(actual, i), at(expected, i));
    }
  }
  return "";
}

struct Probe {
  double loss = 0;
  float gradient = 0;
};

// Runs the case with element `i` of input `which` moved by `shift`.
absl::StatusOr<Probe> RunShifted(const Case& test, Device& device, size_t which, int64_t i,
                                 float shift) {
  Workspace workspace(&device);
  Program program = test.build(workspace);
  const Derivative& derivative = program.derivatives[which];
  float* element = derivative.input + i;
  const float* one = workspace.Floats(1, 1, 1);
  program.ops.insert(program.ops.begin(), ops::AddScaled{element, element, one, shift, 1});
  absl::Status status = Execute(program, workspace, device);
  if (!status.ok()) return status;

  Probe probe;
  std::vector<ops::RowScore> scores(program.rows);
  status.Update(
      CopyToHost(device, scores.data(), program.scores, sizeof(scores[0]) * program.rows));
  status.Update(CopyToHost(device, &probe.gradient, derivative.gradient + i, sizeof(float)));
  if (!status.ok()) return status;
  for (const ops::RowScore& score : scores) probe.loss += double{score.loss} / program.rows;
  return probe;
}

}  // namespace

absl::Status Compare(const Case& test, Device& device, Device& reference) {
  const absl::StatusOr<std::vector<Contents>> actual = Results(test, device);
  if (!actual.ok()) return actual.status();
  const absl::StatusOr<std::vector<Contents>> expected = Results(test, reference);
  if (!expected.ok()) return expected.status();
  for (size_t i = 0; i < expected->size(); ++i) {
    const std::string difference = Difference((*actual)[i], (*expected)[i], test.tolerance);
    if (!difference.empty()) {
      return absl::DataLossError(absl::StrFormat("%s disagrees with %s on %s: in buffer %d, %s",
                                                 device.Description(), reference.Description(),
                                                 test.name, i, difference));
    }
  }
  return absl::OkStatus();
}

absl::Status CheckGradients(const Case& test, Device& device) {
  constexpr float kShift = 0x1p-9;
  constexpr int64_t kProbes = 6;
  if (test.precision != Precision::kFp32) return absl::OkStatus();
  Workspace workspace(&device);
  const std::vector<Derivative> derivatives = test.build(workspace).derivatives;
  for (size_t which = 0; which < derivatives.size(); ++which) {
    const int64_t n = derivatives[which].n;
    for (int64_t i = 0; i < n; i += n / kProbes + 1) {
      const absl::StatusOr<Probe> centre = RunShifted(test, device, which, i, 0);
      const absl::StatusOr<Probe> above = RunShifted(test, device, which, i, kShift);
      const absl::StatusOr<Probe> below = RunShifted(test, device, which, i, -kShift);
      for (const auto* probe : {&centre, &above, &below}) {
        if (!probe->ok()) return probe->status();
      }
      const double slope = (above->loss - below->loss) / (2 * kShift);
      if (!(std::abs(slope - centre->gradient) <= 2e-4 + 0.01 * std::abs(slope))) {
        return absl::InternalError(
            absl::StrFormat("%s: the gradient of input %d at %d is %g, but the loss's slope is %g",
                            test.name, which, i, centre->gradient, slope));
      }
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<double> Time(const Case& test, Device& device) {
  double best = INFINITY;
  for (int run = 0; run < 10; ++run) {
    // Fresh inputs, since encoding what is left of an encoding is not the same work.
    Workspace workspace(&device, test.type());
    const Program program = test.build(workspace);
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = Execute(program, workspace, device);
    if (!status.ok()) return status;
    best = std::min(
        best, std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  return best;
}

absl::Status SelfCheck(Device& device, Precision precision, const Suites& suites) {
  if (device.SetPrecision(precision) != precision) {
    return absl::UnimplementedError(
        absl::StrFormat("%s has no instructions for %s", device.Description(), NameOf(precision)));
  }
  const std::unique_ptr<Device> reference = NewStrictDevice();
  absl::Status status;
  for (const Case& test : Table()) {
    if (status.ok() && !test.large && test.precision == precision && suites.contains(test.suite))
      status = Compare(test, device, *reference);
  }
  return status;
}

}  // namespace tandem::conformance
