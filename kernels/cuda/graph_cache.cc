#include "kernels/cuda/graph_cache.h"

#include <variant>

namespace tandem::cuda {
namespace {

// A model has one sequence for each buffer of its feed. One with a table has a new one for most
// batches.
constexpr size_t kMostSequences = 16;

void AppendBytes(const ops::Op& op, std::string& key) {
  key.push_back(static_cast<char>(op.index()));
  std::visit(
      [&](auto copy) {
#if __has_builtin(__builtin_clear_padding)
        __builtin_clear_padding(&copy);
#endif
        key.append(reinterpret_cast<const char*>(&copy), sizeof(copy));
      },
      op);
}

}  // namespace

void GraphCache::Run(const ops::Op& op) {
  if (holding_ && captures_) {
    held_.push_back(op);
  } else {
    run_(op);
  }
}

void GraphCache::Flush() {
  for (const ops::Op& op : held_) run_(op);
  held_.clear();
}

void GraphCache::End() {
  holding_ = false;
  if (held_.empty() || !context_->ok()) return Flush();
  key_.clear();
  for (const ops::Op& op : held_) AppendBytes(op, key_);
  if (sequences_.size() == kMostSequences && !sequences_.contains(key_)) sequences_.clear();
  Sequence& sequence = sequences_[key_];
  if (sequence.generation == context_->generation() &&
      (sequence.graph.get() != nullptr || Capture(sequence))) {
    context_->Check(cudaGraphLaunch(sequence.graph.get(), context_->stream()), "launching a graph");
    held_.clear();
    return;
  }
  Flush();
  sequence = {context_->ok() ? context_->generation() : -1};
}

bool GraphCache::Capture(Sequence& sequence) {
  const auto end_capture = [this](cudaGraph_t* graph) {
    return cudaStreamEndCapture(context_->stream(), graph);
  };
  Owned<cudaGraph_t> graph;
  captures_ =
      cudaStreamBeginCapture(context_->stream(), cudaStreamCaptureModeThreadLocal) == cudaSuccess;
  if (captures_) {
    for (const ops::Op& op : held_) run_(op);
    captures_ = graph.Make(end_capture, cudaGraphDestroy) == cudaSuccess && context_->ok() &&
                sequence.graph.Make(cudaGraphInstantiate, cudaGraphExecDestroy, graph.get(), 0) ==
                    cudaSuccess;
  }
  if (!captures_) {
    const absl::Status cause = context_->TakeStatus();
    context_->WarnOfSlowPath("each step, which it cannot replay as a graph",
                             cause.ok() ? cudaGetErrorString(cudaGetLastError()) : cause.message());
    // If the GPU itself has failed, running the ops one by one will say so again.
    context_->ForgetError();
  }
  return captures_;
}

}  // namespace tandem::cuda
