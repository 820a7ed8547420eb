#include "server/monitor/event_file.h"

#include <bit>
#include <cerrno>
#include <cmath>
#include <cstdint>
#include <fstream>
#include <string>

#include "absl/crc/crc32c.h"
#include "common/base/status.h"
#include "proto/tensorboard.pb.h"

namespace tandem {
namespace {

template <typename T>
std::string BytesOf(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof(value)};
}

// TFRecord's: the bytes, and their CRC-32C with its mask.
std::string Guarded(const std::string& bytes) {
  const auto crc = static_cast<uint32_t>(absl::ComputeCrc32c(bytes));
  return bytes + BytesOf<uint32_t>(std::rotr(crc, 15) + 0xa282ead8);
}

std::string Record(const BoardEvent& event) {
  const std::string bytes = event.SerializeAsString();
  return Guarded(BytesOf<uint64_t>(bytes.size())) + Guarded(bytes);
}

}  // namespace

absl::Status AppendEvent(const Path& file, const History::Point& point) {
  BoardEvent event;
  event.set_time(point.time);
  std::string bytes;
  if (!Exists(file)) {
    RETURN_IF_ERROR(MakeDirectories(file.parent_path()));
    event.set_file_version("brain.Event:2");
    bytes = Record(event);
    event.clear_file_version();
  }
  event.set_step(std::llround(point.step));
  for (const auto& [name, value] : point.values) {
    BoardEvent::Scalar& scalar = *event.mutable_summary()->add_scalars();
    scalar.set_tag(name);
    scalar.set_value(static_cast<float>(value));
  }
  std::ofstream out(file, std::ios::binary | std::ios::app);
  out << bytes << Record(event) << std::flush;
  return out.good() ? absl::OkStatus()
                    : absl::ErrnoToStatus(errno, "cannot write " + file.string());
}

}  // namespace tandem
