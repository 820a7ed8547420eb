// Replays a sequence of ops as one CUDA graph, which spares a small model the cost of its launches.
// A sequence is run op by op the first time, which settles the libraries' kernels and the scratch
// memory, and is captured the second time. Not thread-safe.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "kernels/cuda/context.h"

namespace tandem::cuda {

class GraphCache {
 public:
  // `run` queues an op on the context's stream.
  GraphCache(Context* context, std::function<void(const ops::Op&)> run)
      : context_(context), run_(std::move(run)) {}

  // Ops are held back from Begin to End.
  void Begin() { holding_ = true; }
  void Run(const ops::Op& op);
  void End();
  // Runs what has been held back, op by op. It must come before any other use of the stream.
  void Flush();

 private:
  struct Sequence {
    // The context's, when the sequence last ran op by op.
    int64_t generation = -1;
    Owned<cudaGraphExec_t> graph;
  };

  bool Capture(Sequence& sequence);

  Context* context_;
  std::function<void(const ops::Op&)> run_;
  bool holding_ = false;
  // After a capture has failed, none is tried again.
  bool captures_ = true;
  std::vector<ops::Op> held_;
  // By the bytes of their ops.
  std::string key_;
  std::map<std::string, Sequence> sequences_;
};

}  // namespace tandem::cuda
