// Decides a job's length, and who owns which part of its model.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "proto/job.pb.h"
#include "proto/plan.pb.h"

namespace tandem {

// 1 MiB of fp32 values, where gRPC's streams are fastest.
inline constexpr int kLargestChunk = 262144;

// Whether the chunks' owners are the workers, and not shards.
inline bool WorkersOwn(const Job& job) {
  return job.plan().has_ring() || job.plan().has_direct() || job.plan().has_bcube();
}
inline bool WorkersOwn(const Plan& plan) { return plan.shape() != Plan::SERVERS; }
// Whether hops keep a residual for the pieces of a reduce-scatter. Unlike that for chunks, it is
// off by default.
inline bool PiecesHaveErrorFeedback(const Job& job) {
  return job.plan().has_error_feedback() && job.plan().error_feedback();
}
inline int OwnerCount(const Plan& plan) {
  return WorkersOwn(plan) ? plan.workers_size() : plan.owners_size();
}
inline const std::string& OwnerName(const Plan& plan, int owner) {
  return WorkersOwn(plan) ? plan.workers(owner).name() : plan.owners(owner).name();
}
// As in "shard box-2".
inline std::string DescribeOwner(const Plan& plan, int owner) {
  return (WorkersOwn(plan) ? "worker " : "shard ") + OwnerName(plan, owner);
}

// The workers on each switch of a BCube, or 0 if there is no such cube.
int CubeSide(int workers, int levels);

// Cuts plan.layout() into chunks and deals them to plan.owners() by size. Owners left with none are
// removed, unless there is a table. The cuts depend only on the model, so the number of shards
// cannot change a result. Workers get an even part each, in each lane.
void DealChunks(Plan& plan);

// Replaces plan.owners(), knowing those who stay by their tickets. The chunks of those who have
// gone are dealt again, and newcomers get an even part. There must be no more owners than chunks.
void MoveChunks(const std::vector<Plan::Owner>& owners, Plan& plan);

// Likewise where workers are the owners, after a change in those who take part.
void MoveChunksAmongWorkers(Plan& plan);

// The owner that also runs the job's RoundController. The role moves with chunk 0.
inline int ControllerOf(const Plan& plan) { return plan.chunks(0).owner(); }

// How many owners hold rows of a table: all of them, or none.
inline int TableShards(const Plan& plan) {
  return plan.layout().has_table() ? plan.owners_size() : 0;
}

// Whether rounds wait for that worker, and the ranks of all for whom they do.
inline bool TakesPart(const Plan::Worker& worker) {
  return worker.standing() == Plan::Worker::HOLDER || worker.standing() == Plan::Worker::JOINER;
}
std::vector<int> RanksTakingPart(const Plan& plan);

// The relay of that worker's site, if it takes part and the plan has one; and the reverse.
std::optional<int> RelayOf(const Plan& plan, int rank);
std::vector<int> RanksOfRelay(const Plan& plan, int relay);

// One worker's share of the batches and of the test data.
struct Turn {
  int index = 0;
  int of = 1;
  bool operator==(const Turn&) const = default;
};
Turn TurnOf(const Plan& plan, int rank);

// 0 if the job takes all that are up.
inline int ShardsWanted(const Job& job) {
  return job.plan().has_libra() ? job.plan().libra().shards() : job.plan().servers().shards();
}
inline bool HasTable(const ModelConfig& model) {
  return model.has_sparse_linear() || model.has_factorization_machine() || model.has_deepfm() ||
         model.has_matrix_factorization() || model.has_ranking() || model.guest().table_width() > 0;
}
inline int Staleness(const Job& job) {
  return job.sync().has_bsp() && !job.table().has_staleness() ? 0 : job.table().staleness();
}

inline int MinWorkers(const Job& job) {
  return job.has_min_workers() ? job.min_workers() : job.workers();
}
inline int MaxWorkers(const Job& job) {
  return job.has_max_workers() ? job.max_workers() : job.workers();
}

// Groups the chunks into as many fragments as the job calls for. Without this there is one.
void CutFragments(const Job& job, Plan& plan);
inline int Fragments(const Plan& plan) { return plan.fragments() > 0 ? plan.fragments() : 1; }
// The chunks that the round carries, which lie end to end.
std::vector<int> ChunksOfRound(const Plan& plan, int64_t round);

// Mean steps a worker at which the job ends, or 0 if only time or a target ends it.
int64_t PlannedSteps(const Job& job, int64_t train_examples);

// Examples in one step of all the workers.
inline int64_t ExamplesPerStep(const Job& job) { return int64_t{job.workers()} * job.batch_size(); }

// Examples in one pass through the model.
inline int RowsAtOnce(const Job& job) { return job.batch_size() / job.accumulation(); }

// Owners follow the model only where they can draw its first values and are sent its changes.
inline bool OwnersHoldModel(const Job& job, const Plan& plan) {
  return !job.sync().has_bsp() && job.init().empty() && !plan.only_workers_hold_model();
}

// The job's independent sequences of random numbers.
enum class Draw : uint8_t {
  kFirstValues,
  kExampleOrder,
  kHoldOut,
  kPush,
  kPull,
  kDropout,
  kRows,
  kRowPush,
  kHop
};
uint64_t SeedFor(const Job& job, Draw draw);

}  // namespace tandem
