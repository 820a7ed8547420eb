// The loop of a thread that writes a stream's frames.
#pragma once

#include <sched.h>

#include <optional>
#include <utility>

#include "common/base/queue.h"
#include "grpcpp/support/sync_stream.h"

namespace tandem {

// Calls write(frame, more) until that fails or `outbox` is closed. With `more`, another call
// follows at once, so the frame may wait for it and share its packet. The calling thread stays a
// batch thread.
template <typename Frame, typename Write>
void WriteAll(Queue<Frame>& outbox, Write write) {
  // A frame costs far more in wake-ups than in bytes. A batch thread takes an idle core at once but
  // interrupts no busy one, and so finds several frames queued.
  const sched_param no_priority{};
  sched_setscheduler(0, SCHED_BATCH, &no_priority);
  for (std::optional<Frame> frame = outbox.Pop(); frame.has_value();) {
    std::optional<Frame> next = outbox.Pop(0);
    if (!write(*frame, next.has_value())) return;
    frame = std::move(next);
    if (!frame.has_value()) frame = outbox.Pop();
  }
}

inline grpc::WriteOptions WriteOptionsFor(bool more) {
  grpc::WriteOptions options;
  if (more) options.set_buffer_hint();
  return options;
}

}  // namespace tandem
