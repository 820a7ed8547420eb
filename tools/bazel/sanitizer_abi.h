// Included first in every file of a sanitizer build. Abseil changes the layout of its types under a
// sanitizer, which the prebuilt gRPC, Protocol Buffers and Abseil libraries do not expect.
#pragma once

#include "absl/base/config.h"

#undef ABSL_HAVE_ADDRESS_SANITIZER
#undef ABSL_HAVE_THREAD_SANITIZER

#if defined(__SANITIZE_THREAD__) && defined(__cplusplus)
// gRPC hands the text of a call's error, a server's farewell and the calls of its own health
// service between its threads under locks that ThreadSanitizer cannot see, since the library is
// prebuilt.
extern "C" [[gnu::weak]] const char* __tsan_default_suppressions() {
  return "race:grpc::internal::CallOpClientRecvStatus::FinishOp\nrace:GracefulGoaway\n"
         "race:grpc::internal::CallbackUnaryHandler\n";
}
#endif
