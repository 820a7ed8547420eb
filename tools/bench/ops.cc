// `tandem bench ops`.

#include <iostream>

#include "absl/strings/str_format.h"
#include "common/base/status.h"
#include "kernels/conformance/checks.h"
#include "kernels/plugin.h"
#include "kernels/reference/strict_device.h"
#include "tools/bench/benchmarks.h"
#include "tools/ctl/local_job.h"
#include "tools/ctl/render.h"
#include "worker/open_device.h"

namespace tandem {

absl::Status BenchOps(const Flags& flags) {
  // A GPU that is asked for by name is opened unchecked, so that all its failures are listed.
  ASSIGN_OR_RETURN(const auto device, DeviceOf(flags) == WorkerConfig::CUDA
                                          ? LoadDevicePlugin(CudaPluginPath())
                                          : OpenDevice(DeviceOf(flags), flags.threads));
  const std::unique_ptr<Device> reference = NewStrictDevice();
  const std::vector<conformance::Case> table = conformance::Table();
  Rows timings = {{"CASE", "MICROSECONDS"}};
  size_t failed = 0;
  for (const conformance::Case& test : table) {
    absl::Status status = conformance::Compare(test, *device, *reference);
    if (status.ok() && !test.large) status = conformance::CheckGradients(test, *device);
    if (!status.ok()) {
      ++failed;
      std::cout << "FAILED " << status.message() << "\n";
    } else if (test.large) {
      ASSIGN_OR_RETURN(const double seconds, conformance::Time(test, *device));
      timings.push_back({test.name, absl::StrFormat("%.1f", seconds * 1e6)});
    }
  }
  const size_t passed = table.size() - failed;
  const std::string description = device->Description();
  std::string lower;
  for (const Precision precision : {Precision::kTf32, Precision::kBf16}) {
    const absl::Status status = conformance::TryPrecision(*device, precision, *reference);
    failed += status.ok() || absl::IsUnimplemented(status) ? 0 : 1;
    absl::StrAppend(&lower, NameOf(precision), ": ", status.ok() ? "agrees" : status.message(),
                    "\n");
  }
  std::cout << Table(timings) << "\n"
            << lower << "\nOn " << description << "\n"
            << passed << " passed, " << failed << " failed\n";
  return failed == 0 ? absl::OkStatus() : absl::InternalError("the device does not conform");
}

}  // namespace tandem
