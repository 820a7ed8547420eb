// Runs the GPU's way of spreading each op on the CPU, with coroutines for a warp's threads.

#include "kernels/cuda/spread.h"

#include <ucontext.h>

#include <array>
#include <functional>
#include <vector>

#include "gtest/gtest.h"
#include "kernels/conformance/checks.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cuda/warp_lanes.h"

namespace tandem::cuda {
namespace {

// Each lane runs alone until it meets the others, which is the most that a GPU lets them drift.
class SlowWarp {
 public:
  static void Run(bool backwards, std::function<void()> body) {
    body_ = std::move(body);
    ended_ = 0;
    for (int lane = 0; lane < ops::kLanes; ++lane) {
      getcontext(&lanes_[lane]);
      lanes_[lane].uc_stack = {.ss_sp = stacks_[lane].data(), .ss_size = stacks_[lane].size()};
      lanes_[lane].uc_link = &scheduler_;
      makecontext(
          &lanes_[lane],
          [] {
            body_();
            ++ended_;
          },
          0);
    }
    while (ended_ == 0) {
      for (int i = 0; i < ops::kLanes; ++i) {
        lane_ = backwards ? ops::kLanes - 1 - i : i;
        swapcontext(&scheduler_, &lanes_[lane_]);
      }
    }
    EXPECT_EQ(ended_, ops::kLanes) << "some lanes wait for others that have ended";
  }

  static int Lane() { return lane_; }
  static void Meet() { swapcontext(&lanes_[lane_], &scheduler_); }
  template <typename T>
  static T Swap(T value, int mask) {
    const int other = lane_ ^ mask;
    return static_cast<T>(Gather(value)[other]);
  }
  static uint32_t Ballot(int bit) {
    const Values bits = Gather(bit);
    uint32_t word = 0;
    for (int lane = 0; lane < ops::kLanes; ++lane)
      word |= static_cast<uint32_t>(bits[lane]) << lane;
    return word;
  }

 private:
  using Values = std::array<double, ops::kLanes>;

  static Values Gather(double value) {
    values_[lane_] = value;
    Meet();
    const Values all = values_;
    Meet();
    return all;
  }

  static inline std::function<void()> body_;
  static inline ucontext_t scheduler_;
  static inline std::array<ucontext_t, ops::kLanes> lanes_;
  static inline std::array<std::array<char, 1 << 17>, ops::kLanes> stacks_;
  static inline Values values_;
  static inline int lane_;
  static inline int ended_;
};

using Lanes = WarpLanes<SlowWarp>;

struct SlowGrid {
  template <typename Op>
  void Threads(const Op& op) const {
    for (int64_t i = 0, n = Items(op); i < n; ++i) Apply(op, backwards ? n - 1 - i : i);
  }
  template <typename Op>
  void Warps(const Op& op) const {
    for (int64_t i = 0; i < Items(op); ++i)
      SlowWarp::Run(backwards, [&] { ops::Apply<Lanes>(op, i); });
  }

  template <typename Op>
  void operator()(const Op& op) const {
    Spread(op, *this);
  }
  void operator()(const ops::EncodeAs<ops::CasqFormat>& op) const {
    InBlocks(op, [&](int64_t i, ops::Block block, ops::CasqFormat::Scratch& scratch) {
      op.format.EncodeWith<Lanes>(op.values + block.first, block.size, ops::BlockSeed(op.seed, i),
                                  scratch, op.bytes + block.byte_offset);
    });
  }
  void operator()(const ops::DecodeAddAs<ops::CasqFormat>& op) const {
    InBlocks(op, [&](int64_t /*i*/, ops::Block block, ops::CasqFormat::Scratch& scratch) {
      op.format.DecodeAddWith<Lanes>(op.bytes + block.byte_offset, block.size, op.scale, scratch,
                                     op.out + block.first);
    });
  }

  void InBlocks(const auto& op, const auto& body) const {
    for (int64_t i = 0; i < Items(op); ++i) {
      ops::CasqFormat::Scratch scratch;
      std::memset(static_cast<void*>(&scratch), 0x5a, sizeof(scratch));
      SlowWarp::Run(backwards, [&] { body(i, ops::BlockAt(op.format, op.n, i), scratch); });
    }
  }

  bool backwards;
  float* parts;
};

// The CPU stands in for the libraries, which leave out the bias and the ReLU.
class SlowGpu final : public Device {
 public:
  explicit SlowGpu(bool backwards) : grid_{backwards, parts_.data()} {}

  std::string Description() const override { return "the GPU's items"; }
  bool SharesHostMemory() const override { return true; }
  absl::StatusOr<void*> Allocate(Memory memory, size_t bytes) override {
    return cpu_->Allocate(memory, bytes);
  }
  void Free(Memory memory, void* data) override { cpu_->Free(memory, data); }
  void Copy(Stream /*stream*/, void* /*to*/, const void* /*from*/, size_t /*bytes*/) override {}
  std::unique_ptr<Event> NewEvent() override { return cpu_->NewEvent(); }
  void Run(const ops::Op& op) override {
    std::visit(
        [this]<typename Op>(Op bare) {
          if constexpr (ops::IsProduct<Op>) {
            if constexpr (requires { bare.relu; }) {
              bare.bias = nullptr;
              bare.relu = false;
            }
            cpu_->Run(bare);
          }
        },
        op);
    ops::VisitOp(op, grid_);
  }

 private:
  std::unique_ptr<Device> cpu_ = NewCpuDevice(1);
  std::vector<float> parts_ = std::vector<float>(kParts);
  SlowGrid grid_;
};

static_assert(RunsInLanes<ops::LayerNorm> && !RunsInLanes<ops::Fill>);

TEST(Spread, AgreesWithTheCpuInEitherOrderOfThreads) {
  for (const bool backwards : {false, true}) {
    SlowGpu gpu(backwards);
    EXPECT_EQ(conformance::SelfCheck(gpu, *NewCpuDevice(1)), absl::OkStatus());
  }
}

TEST(Spread, NarrowingRoundsToEvenAndKeepsNan) {
  const std::array<float, 5> x = {1 + 0x1p-8F, 1 + 0x3p-8F, -1 - 0x1.1p-8F, -INFINITY,
                                  ops::FloatOf(0x7fffffff)};
  std::array<uint16_t, 5> narrow{};
  std::array<float, 5> y{};
  SlowGrid().Threads(Narrow{x.data(), narrow.data(), 5});
  SlowGrid().Threads(Widen{narrow.data(), y.data(), 5});
  EXPECT_EQ(std::vector(y.begin(), y.end() - 1),
            (std::vector{1.0F, 1 + 0x1p-6F, -1 - 0x1p-7F, -INFINITY}));
  EXPECT_TRUE(std::isnan(y.back()));
}

}  // namespace
}  // namespace tandem::cuda
