// The commands and flags of `tandem`, with their help. Two executables share it: `tandem` has the
// users' commands, and `tandem-bench` the benchmarks.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tools/ctl/flags.h"

namespace tandem {

using Command = absl::Status (*)(const Flags&);
// Runs the command of that name, such as "data inspect".
using Dispatch = absl::FunctionRef<absl::Status(const std::string& name, const Flags& flags)>;

// Parses the arguments, dispatches the command, prints any error, and returns the exit status.
int RunCommandLine(int argc, char** argv, Dispatch dispatch);

}  // namespace tandem
