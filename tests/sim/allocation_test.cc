// A step allocates nothing: neither device memory nor, in Tandem's own code, heap memory.

#include <cstdlib>
#include <new>
#include <variant>

#include "kernels/cpu/cpu_device.h"
#include "tests/support/expect.h"
#include "tests/support/toy_data.h"
#include "worker/data/load_data.h"
#include "worker/learner/learner.h"

namespace {

thread_local int64_t allocations = 0;

}  // namespace

void* operator new(size_t bytes) {
  ++allocations;
  return std::malloc(bytes);
}
void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return operator new(bytes);
}
void operator delete(void* data) noexcept { std::free(data); }
void operator delete(void* data, size_t /*bytes*/) noexcept { std::free(data); }

namespace tandem {
namespace {

// Counts device allocations, and leaves out the list of arguments that oneDNN makes at each call.
class CountingDevice final : public Device {
 public:
  std::string Description() const override { return ""; }
  bool SharesHostMemory() const override { return true; }
  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    ++allocations;
    return cpu_->Allocate(memory, bytes);
  }
  void Free(Memory memory, void* data) override { cpu_->Free(memory, data); }
  Precision SetPrecision(Precision wanted) override { return cpu_->SetPrecision(wanted); }
  absl::Span<char> StagingBuffer() override { return {}; }
  void BeginGraph() override {}
  void EndGraph() override {}
  void Copy(Stream /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  std::unique_ptr<Event> NewEvent() override { return cpu_->NewEvent(); }
  void RunOn(Stream /*stream*/, const ops::Op& op) override {
    const int64_t before = allocations;
    cpu_->Run(op);
    if (std::visit([]<typename Op>(const Op&) { return ops::UsesLibrary<Op>; }, op))
      allocations = before;
  }

 private:
  std::unique_ptr<Device> cpu_ = NewCpuDevice(1);
};

TEST(Learner, AStepAllocatesNothing) {
  const std::string text = WriteTestFile("text", std::string(200, 'a') + "bc");
  const std::string gpt = "gpt { layers: 1 heads: 2 width: 8 context: 4 dropout: 0.1 }";
  for (const std::string model :
       {"mlp {}", "cnn { channels: 4 }", "resnet18 { width: 2 }", gpt.c_str()}) {
    auto job = Parse<Job>(ToyJobText(TestDir()) + "optimizer { clip_norm: 1 } accumulation: 2");
    *job.mutable_model() = Parse<ModelConfig>(model);
    if (model == gpt) *job.mutable_data() = Parse<DataConfig>("train: '" + text + "'");
    CountingDevice device;
    const auto learner = Learner::Create(job, 0, LoadData(job, "").value(), &device).value();
    ASSERT_GT(allocations, 0);
    const int64_t before = allocations;
    for (int step = 0; step < 10; ++step) {
      learner->ComputeGradient().IgnoreError();
      EXPECT_OK(learner->ApplyGradient(step, 10));
    }
    const int64_t during = allocations - before;
    EXPECT_EQ(during, 0) << model;
  }
}

}  // namespace
}  // namespace tandem
