#include "kernels/conformance/workspace.h"

#include "kernels/transfer.h"

namespace tandem::conformance {

float Workspace::NextUniform() { return ops::Uniform(1, draws_++); }

float* Workspace::Floats(int64_t n, float low, float high) {
  return Floats(n, [=](int64_t /*i*/, float uniform) { return low + (high - low) * uniform; });
}

float* Workspace::Floats(int64_t n, const std::function<float(int64_t, float)>& value) {
  return Draw(ops::DType::kFp32, n, value).As<float>();
}

ops::Tensor Workspace::Tensor(int64_t n, float low, float high) {
  return Tensor(n, [=](int64_t /*i*/, float uniform) { return low + (high - low) * uniform; });
}

ops::Tensor Workspace::Tensor(int64_t n, const std::function<float(int64_t, float)>& value) {
  return Draw(type_, n, value);
}

ops::Tensor Workspace::Draw(ops::DType type, int64_t n,
                            const std::function<float(int64_t, float)>& value) {
  std::vector<float> storage(n);
  const ops::Tensor host(storage.data(), type);
  for (int64_t i = 0; i < n; ++i) host.Set(i, value(i, NextUniform()));
  return {Add(host.data, n * ops::SizeOf(type), type), type};
}

int32_t* Workspace::Integers(int64_t n, int limit) {
  std::vector<int32_t> values(n);
  for (int32_t& value : values) value = static_cast<int32_t>(double{NextUniform()} * limit);
  return Integers(values);
}

int32_t* Workspace::Integers(const std::vector<int32_t>& values) {
  return static_cast<int32_t*>(Add(values.data(), values.size() * sizeof(int32_t), std::nullopt));
}

void* Workspace::Add(const void* contents, size_t bytes, std::optional<ops::DType> type) {
  void* data = arena_.New<char>(static_cast<int64_t>(bytes));
  if (data != nullptr && contents != nullptr) {
    status_.Update(CopyToDevice(arena_.device(), data, contents, bytes));
  }
  buffers_.push_back({data, bytes, type});
  return data;
}

absl::Status Workspace::status() const { return status_.ok() ? arena_.status() : status_; }

absl::StatusOr<std::vector<Workspace::Contents>> Workspace::ReadAll() {
  std::vector<Contents> all;
  for (const Buffer& buffer : buffers_) {
    all.push_back({buffer.type, std::vector<uint8_t>(buffer.bytes)});
    status_.Update(CopyToHost(arena_.device(), all.back().bytes.data(), buffer.data, buffer.bytes));
  }
  if (!status_.ok()) return status_;
  return all;
}

}  // namespace tandem::conformance
