// The format of a daemon's log. Each entry is one line, whatever its text holds.
#pragma once

#include <string_view>

#include "proto/daemon.pb.h"

namespace tandem {

void SetLogFormat(LogFormat format);
// As "error: ...", or in a JSON log as one more entry.
void LogLastError(std::string_view message);

}  // namespace tandem
