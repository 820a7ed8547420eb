// The Event of a device whose work is done before each call returns.
#pragma once

#include <functional>
#include <utility>

#include "kernels/device.h"

namespace tandem {

class PassedEvent final : public Event {
 public:
  // `status` gives the error of the work so far.
  explicit PassedEvent(std::function<absl::Status()> status) : status_(std::move(status)) {}

  void Record(Stream /*stream*/) override {}
  void Block(Stream /*stream*/) override {}
  absl::Status Wait() override { return status_(); }

 private:
  std::function<absl::Status()> status_;
};

}  // namespace tandem
