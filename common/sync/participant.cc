#include "common/sync/participant.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/reducer.h"

namespace tandem {

Participant::Participant(const Job& job, const Plan* plan, int rank, ModelBuffers model,
                         Arena& arena, Send send)
    : plan_(plan),
      batch_size_(job.batch_size()),
      send_(std::move(send)),
      pacer_(Policy::From(job.sync()), plan->workers_size(), rank, plan->steps()),
      replica_(job, plan, rank, model, arena),
      answered_(plan->chunks_size()) {}

absl::Status Participant::Push(bool last) {
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite());
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              pacer_.steps(), "; try a lower learning rate"));
  }
  const int64_t samples = pacer_.OnPushed() * batch_size_;
  unanswered_ = plan_->chunks_size();
  const auto send = [&](int chunk, const absl::Cord& payload) {
    WorkerFrame frame;
    tandem::Push& push = *frame.mutable_push();
    push.set_round(pacer_.rounds());
    push.set_chunk(chunk);
    push.set_samples(samples);
    push.set_last(last);
    push.set_payload(payload);
    send_(plan_->chunks(chunk).owner(), std::move(frame));
  };
  if (samples > 0) return replica_.Encode(pacer_.rounds(), send);
  for (int chunk = 0; chunk < plan_->chunks_size(); ++chunk) send(chunk, {});
  return absl::OkStatus();
}

void Participant::Merge() {
  replica_.Merge();
  answered_.assign(answered_.size(), false);
  std::vector<int64_t> steps;
  for (const int64_t samples : lead_reply_.samples()) steps.push_back(samples / batch_size_);
  pacer_.OnMerged(steps, lead_reply_.evaluate());
  job_examples_ = lead_reply_.examples();
}

absl::Status Participant::OnEvaluated(Tally tally) {
  uint64_t hash = 0;
  RETURN_IF_ERROR(
      replica_.ReadPublished([&](const Plan::Chunk& chunk, absl::Span<const float> values) {
        hash += HashParameters(chunk.offset(), values);
      }));
  tally_ = std::move(tally);
  tally_.set_rounds(pacer_.rounds());
  tally_.set_replica_hash(hash);
  pacer_.OnTallySent();
  WorkerFrame frame;
  *frame.mutable_tally() = tally_;
  send_(plan_->chunks(0).owner(), std::move(frame));
  return absl::OkStatus();
}

absl::Status Participant::Receive(int owner, const OwnerFrame& frame) {
  if (frame.has_reply()) return ReceiveReply(owner, frame.reply());
  if (!frame.has_verdict() || owner != plan_->chunks(0).owner() ||
      frame.verdict().rounds() > tally_.rounds()) {
    return Invalid("it is neither a reply nor a verdict that was asked for");
  }
  if (Next() == Action::kAwaitVerdict && frame.verdict().rounds() == tally_.rounds()) {
    metrics_ = frame.verdict().metrics();
    pacer_.OnVerdict(frame.verdict().stop());
  }
  return absl::OkStatus();
}

absl::Status Participant::ReceiveReply(int owner, const Reply& reply) {
  const int chunk = reply.chunk();
  if (chunk < 0 || chunk >= plan_->chunks_size() || plan_->chunks(chunk).owner() != owner) {
    return Invalid("chunk ", chunk, " is not that shard's");
  }
  const bool current = reply.round() == pacer_.rounds();
  if (reply.round() < pacer_.rounds() || (current && answered_[chunk])) return absl::OkStatus();
  if (!current || !pacer_.awaits_reply()) {
    return Invalid("it answers round ", reply.round(), ", which was not pushed");
  }
  if (reply.samples_size() != plan_->workers_size() ||
      std::ranges::any_of(reply.samples(), [](int64_t n) { return n < 0 || n > kMostSamples; })) {
    return Invalid("it does not list each worker's samples");
  }
  RETURN_IF_ERROR(replica_.Accept(chunk, reply.payload()));
  if (chunk == 0) {
    lead_reply_ = reply;
    lead_reply_.clear_payload();
  }
  answered_[chunk] = true;
  if (--unanswered_ == 0) pacer_.OnReplyComplete();
  return absl::OkStatus();
}

int Participant::AwaitedOwner() const {
  const auto chunk = std::ranges::find(answered_, false) - answered_.begin();
  return plan_->chunks(static_cast<int>(chunk) % plan_->chunks_size()).owner();
}

}  // namespace tandem
