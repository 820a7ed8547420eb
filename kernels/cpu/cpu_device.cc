#include "kernels/cpu/cpu_device.h"

#include <omp.h>

#include <cstdlib>
#include <cstring>
#include <string>
#include <string_view>
#include <utility>
#include <variant>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "kernels/cpu/attention.h"
#include "kernels/cpu/host_memory.h"
#include "kernels/cpu/ordered_gemm.h"
#include "kernels/cpu/sparse_product.h"
#include "kernels/cpu/vector_kernels.h"
#include "kernels/cpu/widening_product.h"
#include "kernels/ops/ops.h"
#include "kernels/passed_event.h"

#ifdef __aarch64__
#include "kernels/cpu/panel_products.h"
#else
#include "kernels/cpu/onednn.h"
#endif

namespace tandem {
namespace {

#ifdef __aarch64__
using DenseProducts = cpu::PanelProducts;
#else
using DenseProducts = cpu::OneDnn;
#endif

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int threads) : threads_(threads), dense_(threads) {}

  std::string Description() const override {
    // Highway's name for plain NEON would read as if the processor lacked something.
    const std::string_view instructions = absl::StripSuffix(cpu::InstructionSet(), "_WITHOUT_AES");
    return absl::StrCat("CPU (", instructions, ", ", threads_,
                        threads_ == 1 ? " thread" : " threads", bf16_ ? ", bf16)" : ")");
  }
  bool SharesHostMemory() const override { return true; }

  Precision SetPrecision(Precision wanted) override {
    bf16_ = wanted == Precision::kBf16 && DenseProducts::HasBf16();
    return bf16_ ? Precision::kBf16 : Precision::kFp32;
  }

  absl::StatusOr<void*> Allocate(Memory /*memory*/, size_t bytes) override {
    return cpu::AllocateHost(bytes);
  }
  void Free(Memory /*memory*/, void* data) override { std::free(data); }
  absl::Span<char> StagingBuffer() override { return {}; }
  void BeginGraph() override {}
  void EndGraph() override {}

  void RunOn(Stream /*stream*/, const ops::Op& op) override {
    std::visit(
        [&]<typename Op>(const Op& own) {
          if constexpr (std::is_same_v<Op, ops::Gemm>) {
            Multiply(own);
          } else if constexpr (std::is_same_v<Op, ops::OrderedGemm>) {
            cpu::RunOrderedGemm(own, threads_);
          } else if constexpr (ops::IsAttention<Op>) {
            attention_.Run(own, threads_);
          } else if constexpr (ops::IsConvolution<Op>) {
            status_.Update(dense_.Run(op));
          } else {
            cpu::RunVectorized(op, threads_);
          }
        },
        op);
  }
  void Copy(Stream /*stream*/, void* to, const void* from, size_t bytes) override {
    std::memcpy(to, from, bytes);
  }
  // A failed op harms nothing but its own results, so its error is reported once.
  std::unique_ptr<Event> NewEvent() override {
    return std::make_unique<PassedEvent>(
        [this] { return std::exchange(status_, absl::OkStatus()); });
  }

 private:
  void Multiply(const ops::Gemm& op) {
    ops::Gemm product = ops::ProductWithBias(op);
    if (product.addend.data != product.c.data) product.addend = {};
    if (product.a.type != product.b.type) {
      product = ops::BareProduct(op);
      widening_.Run(product, threads_);
    } else if (cpu::SparseProduct::Suits(product, threads_)) {
      sparse_.Run(product, threads_);
    } else {
      status_.Update(dense_.Run(product));
    }
    ops::FinishGemm(op, product, [this](const ops::Op& rest) { Run(rest); });
  }

  int threads_;
  bool bf16_ = false;
  DenseProducts dense_;
  cpu::SparseProduct sparse_;
  cpu::WideningProduct widening_;
  cpu::AttentionRunner attention_;
  absl::Status status_;
};

}  // namespace

std::unique_ptr<Device> NewCpuDevice(int threads) {
  return std::make_unique<CpuDevice>(threads > 0 ? threads : omp_get_num_procs());
}

}  // namespace tandem
