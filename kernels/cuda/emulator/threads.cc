#include "kernels/cuda/emulator/threads.h"

#include <ucontext.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "kernels/cuda/emulator/emulator.h"

namespace tandem::emulator {

Position position;

namespace {

constexpr unsigned kLanes = 32;
constexpr size_t kStackBytes = 128 << 10;

// Where a fiber goes on. swapcontext would make a system call at each switch.
using Jump = std::array<void*, 5>;

[[gnu::noinline, gnu::no_sanitize("address", "thread")]] void JumpTo(Jump& to) {
  __builtin_longjmp(to.data(), 1);
}

[[gnu::noinline, gnu::no_sanitize("address", "thread")]] void Switch(Jump& from, Jump& to) {
  if (__builtin_setjmp(from.data()) == 0) JumpTo(to);
}

struct Fiber {
  Jump jump{};
  std::vector<char> stack = std::vector<char>(kStackBytes);
};

enum class State : uint8_t { kNew, kReady, kAtWarpBarrier, kAtBlockBarrier, kDone };

struct Thread {
  State state = State::kNew;
  Fiber* fiber = nullptr;
  unsigned exchanges = 0;
};

// Runs one block at a time. A warp runs until all its lanes are at the block's barrier or done, and
// a lane until it meets the others, so a missing barrier shows in one order or the other.
class Scheduler {
 public:
  void RunBlock(unsigned size, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    reverse_ = settings().reverse != 0;
    threads_.assign(size, {});
    do {
      for (unsigned first = 0; first < size; first += kLanes) RunWarp(first);
    } while (Release(0, size, State::kAtBlockBarrier));
  }

  void Wait(State barrier) {
    Thread& self = threads_[turn_];
    self.state = barrier;
    Switch(self.fiber->jump, own_);
  }

  // Two sets of slots take turns, so a lane may give its next value while others read the last.
  const std::array<uint64_t, kLanes>& Exchange(uint64_t value) {
    std::array<uint64_t, kLanes>& slots = slots_[threads_[turn_].exchanges++ % 2];
    slots[position.thread.x % kLanes] = value;
    Wait(State::kAtWarpBarrier);
    return slots;
  }

  static Scheduler& Get() {
    static Scheduler scheduler;
    return scheduler;
  }

 private:
  // `threads_` is in the order in which they run.
  void Enter(unsigned turn) {
    turn_ = turn;
    position.thread.x = reverse_ ? threads_.size() - 1 - turn : turn;
  }

  void RunWarp(unsigned first) {
    do {
      for (unsigned turn = first; turn < first + kLanes; ++turn) {
        Thread& thread = threads_[turn];
        if (thread.state == State::kNew) thread.fiber = IdleFiber();
        if (thread.state != State::kNew && thread.state != State::kReady) continue;
        Enter(turn);
        Switch(own_, thread.fiber->jump);
      }
    } while (Release(first, kLanes, State::kAtWarpBarrier));
  }

  // Lets those threads go on, if they are at that barrier.
  bool Release(unsigned first, unsigned count, State barrier) {
    const auto begin = threads_.begin() + first;
    const auto waiting = std::ranges::count(begin, begin + count, barrier, &Thread::state);
    Require(waiting == 0 || waiting == count, "some threads have not come to a barrier");
    for (unsigned i = 0; waiting > 0 && i < count; ++i) begin[i].state = State::kReady;
    return waiting > 0;
  }

  // A fiber whose thread has ended takes the warp's next one, so a kernel with no barrier needs few
  // switches.
  [[noreturn]] static void FiberMain() {
    Scheduler& s = Get();
    Fiber* self = s.fibers_.back().get();
    while (true) {
      s.idle_.push_back(self);
      Switch(self->jump, s.own_);
      while (true) {
        (*s.kernel_)();
        s.threads_[s.turn_].state = State::kDone;
        const unsigned next = s.turn_ + 1;
        if (next % kLanes == 0 || s.threads_[next].state != State::kNew) break;
        s.threads_[next].fiber = self;
        s.Enter(next);
      }
    }
  }

  [[gnu::noinline, gnu::no_sanitize("address", "thread")]] void StartFiber(ucontext_t& context) {
    if (__builtin_setjmp(own_.data()) == 0) setcontext(&context);
  }

  Fiber* IdleFiber() {
    if (idle_.empty()) {
      Fiber& fiber = *fibers_.emplace_back(std::make_unique<Fiber>());
      ucontext_t context;
      getcontext(&context);
      context.uc_stack = {.ss_sp = fiber.stack.data(), .ss_size = fiber.stack.size()};
      makecontext(&context, FiberMain, 0);
      StartFiber(context);
    }
    Fiber* fiber = idle_.back();
    idle_.pop_back();
    return fiber;
  }

  const std::function<void()>* kernel_ = nullptr;
  bool reverse_ = false;
  std::vector<Thread> threads_;
  unsigned turn_ = 0;
  std::array<std::array<uint64_t, kLanes>, 2> slots_{};
  Jump own_{};
  std::vector<std::unique_ptr<Fiber>> fibers_;
  std::vector<Fiber*> idle_;
};

void Barrier(int line, State barrier) {
  if (position.thread.x == 0) counts().barriers.insert(line);
  if (line != settings().skip_barrier) Scheduler::Get().Wait(barrier);
}

}  // namespace

void RunGrid(unsigned blocks, unsigned threads, const std::function<void()>& kernel) {
  position.block_size.x = threads;
  for (unsigned block = 0; block < blocks; ++block) {
    position.block.x = settings().reverse != 0 ? blocks - 1 - block : block;
    Scheduler::Get().RunBlock(threads, kernel);
  }
}

void BlockBarrier(int line) { Barrier(line, State::kAtBlockBarrier); }
void WarpBarrier(int line) { Barrier(line, State::kAtWarpBarrier); }

const std::array<uint64_t, 32>& ExchangeInWarp(uint64_t value) {
  return Scheduler::Get().Exchange(value);
}

}  // namespace tandem::emulator
