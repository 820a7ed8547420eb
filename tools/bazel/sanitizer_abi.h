// Included first in every file of a sanitizer build. Abseil changes the layout of its types under a
// sanitizer, which the prebuilt gRPC, Protocol Buffers and Abseil libraries do not expect.
#pragma once

#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER
