// A worker's latest spans, for `tandem trace`. It is told the time.
#pragma once

#include <cstdint>
#include <deque>
#include <optional>

#include "proto/status.pb.h"

namespace tandem {

class Timeline {
 public:
  // Ends the worker's open span and starts another, unless that is of the same kind.
  void Enter(std::optional<Span::Kind> kind, int64_t round, double now) {
    if (open_.has_value() && open_->kind == kind) return;
    if (open_.has_value()) Add(*open_, now);
    open_.reset();
    if (kind.has_value()) open_ = {*kind, round, now};
  }

  // A round travels beside those, from its first push to its last reply.
  void OnPush(int64_t round, double now) {
    if (!trip_.has_value()) trip_ = {Span::SEND, round, now};
  }
  void OnAnswered(double now) {
    if (trip_.has_value()) Add(*trip_, now);
    trip_.reset();
  }

  // `unix_offset` makes the times Unix ones.
  WorkerTrace Trace(double unix_offset) const {
    WorkerTrace trace;
    for (const Entry& entry : entries_) {
      Span& span = *trace.add_spans();
      span.set_kind(entry.kind);
      span.set_round(entry.round);
      span.set_start(entry.start + unix_offset);
      span.set_seconds(entry.seconds);
    }
    return trace;
  }

 private:
  static constexpr size_t kMostSpans = 500;

  struct Entry {
    Span::Kind kind;
    int64_t round;
    double start;
    float seconds = 0;
  };

  void Add(Entry entry, double end) {
    entry.seconds = static_cast<float>(end - entry.start);
    entries_.push_back(entry);
    if (entries_.size() > kMostSpans) entries_.pop_front();
  }

  std::optional<Entry> open_;
  std::optional<Entry> trip_;
  std::deque<Entry> entries_;
};

}  // namespace tandem
