#include "common/sync/participant.h"

#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/sync/layout.h"
#include "common/sync/plan.h"
#include "common/sync/reducer.h"

namespace tandem {

Participant::Participant(const Job& job, const Plan* plan, int rank, ModelBuffers model,
                         Arena& arena, Send send)
    : plan_(plan),
      batch_size_(job.batch_size()),
      send_(std::move(send)),
      pacer_(Policy::From(job), plan->workers_size(), rank, plan->steps()),
      replica_(job, plan, rank, model, arena),
      pushed_at_(Fragments(*plan)) {
  SetPeriod(Policy::From(job).min_steps);
}

void Participant::SetPeriod(int steps) {
  pacer_.SetMinSteps(ops::DivideUp(steps, Fragments(*plan_)));
}

absl::Status Participant::Push(bool last, int kept) {
  replica_.Begin(pacer_.rounds(), kept);
  ASSIGN_OR_RETURN(const bool finite, replica_.UpdateIsFinite());
  if (!finite) {
    return absl::OutOfRangeError(absl::StrCat("the update is NaN or infinite at step ",
                                              pacer_.steps(), "; try a lower learning rate"));
  }
  // The other fragments' last rounds are still to come, and later steps would miss this one.
  if (last && Fragments(*plan_) > 1) pacer_.TakeNoMoreSteps();
  const int64_t lead_steps = pacer_.OnPushed();
  const int64_t fragment_steps =
      pacer_.steps() -
      std::exchange(pushed_at_[pacer_.rounds() % Fragments(*plan_)], pacer_.steps());
  const auto samples = [&](int place) {
    return (place == 0 ? lead_steps : fragment_steps) * batch_size_;
  };
  answered_.assign(replica_.chunks().size(), false);
  unanswered_ = static_cast<int>(answered_.size());
  return replica_.Encode([&](int place) { return samples(place) > 0; },
                         [&](int place, const absl::Cord& payload) {
                           WorkerFrame frame;
                           tandem::Push& push = *frame.mutable_push();
                           push.set_round(pacer_.rounds());
                           push.set_chunk(replica_.chunks()[place]);
                           push.set_samples(samples(place));
                           push.set_last(last);
                           push.set_kept(kept);
                           push.set_payload(payload);
                           const int owner = plan_->chunks(push.chunk()).owner();
                           send_(owner, std::move(frame));
                         });
}

void Participant::Merge() {
  replica_.Merge();
  answered_.clear();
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
  if (reply.round() < pacer_.rounds()) return absl::OkStatus();
  const std::vector<int>& chunks = replica_.chunks();
  const auto found = std::ranges::lower_bound(chunks, chunk);
  if (reply.round() > pacer_.rounds() || answered_.empty() || found == chunks.end() ||
      *found != chunk) {
    return Invalid("it answers chunk ", chunk, " of round ", reply.round(),
                   ", which was not pushed");
  }
  const auto place = static_cast<int>(found - chunks.begin());
  if (answered_[place]) return absl::OkStatus();
  if (reply.samples_size() != plan_->workers_size() ||
      std::ranges::any_of(reply.samples(), [](int64_t n) { return n < 0 || n > kMostSamples; })) {
    return Invalid("it does not list each worker's samples");
  }
  RETURN_IF_ERROR(replica_.Accept(place, reply.kept(), reply.payload()));
  if (chunk == 0) {
    lead_reply_ = reply;
    lead_reply_.clear_payload();
  }
  answered_[place] = true;
  if (--unanswered_ == 0) pacer_.OnReplyComplete();
  return absl::OkStatus();
}

int Participant::AwaitedOwner() const {
  const auto awaited = std::ranges::find(answered_, false);
  return plan_
      ->chunks(awaited == answered_.end() ? 0 : replica_.chunks()[awaited - answered_.begin()])
      .owner();
}

}  // namespace tandem
