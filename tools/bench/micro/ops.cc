// `tandem bench ops`.

#include <iostream>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "kernels/conformance/checks.h"
#include "kernels/reference/strict_device.h"
#include "tools/bench/benchmarks.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"
#include "worker/device/open_device.h"

namespace tandem {

absl::Status BenchOps(const Flags& flags) {
  // A GPU that is asked for by name is opened unchecked, so that all its failures are listed.
  ASSIGN_OR_RETURN(const auto device, DeviceOf(flags) == WorkerConfig::CUDA
                                          ? OpenUncheckedGpu()
                                          : OpenDevice(DeviceOf(flags), flags.threads));
  const std::unique_ptr<Device> reference = NewStrictDevice();
  Rows timings = {{"CASE", "MICROSECONDS"}};
  const std::string description = device->Description();
  int passed = 0;
  int failed = 0;
  int skipped = 0;
  for (const conformance::Case& test : conformance::Table()) {
    if (device->SetPrecision(test.precision) != test.precision) {
      ++skipped;
      continue;
    }
    absl::Status status = conformance::Compare(test, *device, *reference);
    if (status.ok() && !test.large) status = conformance::CheckGradients(test, *device);
    ++(status.ok() ? passed : failed);
    if (!status.ok()) {
      std::cout << "FAILED " << test.name << ": " << status.message() << "\n" << std::flush;
    } else if (test.large) {
      ASSIGN_OR_RETURN(const double seconds, conformance::Time(test, *device));
      timings.push_back({test.name, absl::StrFormat("%.1f", seconds * 1e6)});
    }
  }
  std::cout << FormatTable(timings) << "\nOn " << description
            << ", where a case is skipped if its precision is absent:\n"
            << passed << " passed, " << failed << " failed, " << skipped << " skipped\n";
  return failed == 0 ? absl::OkStatus() : absl::InternalError("the device does not conform");
}

}  // namespace tandem
