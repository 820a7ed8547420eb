#include "worker/nn/token_classifier.h"

#include <algorithm>
#include <bit>

#include "worker/nn/projection.h"

namespace tandem {
namespace {

// Whole cache lines are a little faster than whole vectors, but would add much to a small
// vocabulary.
int Padded(int vocabulary) {
  const int multiple = vocabulary >= 4096 ? 64 : ops::kVectorSize;
  return ops::DivideUp(vocabulary, multiple) * multiple;
}

}  // namespace

TokenClassifier::TokenClassifier(Weight table, Options options, const Builder& builder)
    : table_(table),
      vocabulary_(options.vocabulary),
      classes_(options.pad ? Padded(vocabulary_) : vocabulary_),
      width_(options.width),
      block_(static_cast<int>(std::min<uint64_t>(
          std::bit_floor<uint64_t>(std::max<int64_t>(options.logits_at_once / classes_, 1)),
          builder.rows))),
      logits_(builder.arena.NewTensor(builder.type, int64_t{block_} * classes_)) {
  if (!padded()) return;
  padded_table_ = builder.arena.NewTensor(builder.type, int64_t{classes_} * width_);
  padded_gradient_ = builder.arena.New<float>(int64_t{classes_} * width_);
  exact_bias_ = builder.arena.New<float>(classes_);
  bias_ = builder.arena.NewTensor(builder.type, classes_);
}

void TokenClassifier::Forward(Pass& pass, ops::ConstTensor input, int tokens, OutputSink take,
                              ops::Tensor input_gradient) {
  Device& device = pass.device;
  const int64_t size = int64_t{vocabulary_} * width_;
  const ops::ConstTensor table = padded() ? padded_table_ : table_.Operand(pass);
  const bool learns = pass.training && table_.trained();
  float* const gradient = learns ? table_.Gradient(pass) : nullptr;
  if (padded()) {
    device.Run(ops::Cast{table_.Stored(pass), padded_table_, size});
    device.Run(ops::Fill{exact_bias_ + vocabulary_, classes_ - vocabulary_, ops::kPaddingLogit});
    device.Run(ops::Cast{exact_bias_, bias_, classes_});
  }
  float* const sum = padded() ? padded_gradient_ : gradient;
  for (int first = 0; first < tokens; first += block_) {
    const int rows = std::min(block_, tokens - first);
    const int64_t at = int64_t{first} * width_;
    Project(pass, rows, classes_, width_, input + at, table, logits_, bias_);
    take({logits_, first, rows, classes_});
    if (!pass.training) continue;
    device.Run(
        ops::Gemm{rows, width_, classes_, logits_, false, table, false, input_gradient + at});
    if (!learns) continue;
    ops::Gemm into_table{classes_, width_, rows, logits_, true, input + at, false, sum};
    if (first > 0) into_table.addend = sum;
    device.Run(into_table);
  }
  if (learns && padded()) device.Run(ops::Cast{sum, gradient, size});
}

}  // namespace tandem
