// One host of `tandem bench collective`: a worker's own streams and collectives, with no model. It
// reads an Assignment whose plan's steps are the runs to make, and prints one line of JSON.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/numbers.h"
#include "common/base/clock.h"
#include "common/base/file.h"
#include "common/base/status.h"
#include "common/codec/codec.h"
#include "common/layout/layout.h"
#include "common/net/listener.h"
#include "nlohmann/json.hpp"
#include "spdlog/spdlog.h"
#include "tools/bench/benchmarks.h"
#include "worker/sync/sharded/collectives.h"
#include "worker/sync/sharded/device_staging_buffer.h"
#include "worker/transport/peers/peer_streams.h"

namespace tandem {
namespace {

constexpr double kPatience = 120;

float InputOf(int rank, int64_t index) { return Bell(ops::Mix64(ops::SubSeed(rank, index))); }

class CollectiveRunner {
 public:
  CollectiveRunner(const Assignment& assignment, Transport* transport)
      : plan_(assignment.plan()),
        rank_(assignment.rank()),
        codec_(assignment.job().pull()),
        transport_(transport),
        collectives_(
            rank_, plan_.workers_size(),
            {std::bind_front(&Transport::Send, transport, StreamId{Channel::kPieces, rank_}),
             [this] { return TakeFrame(); }}),
        input_(ValueCount(plan_.layout())),
        output_(input_.size()) {
    for (int64_t i = 0; i < std::ssize(input_); ++i) input_[i] = InputOf(rank_, i);
  }

  // All-reduce does both. Nothing but the collective lies between the two meetings.
  absl::StatusOr<nlohmann::json> Measure(bool scatter, bool gather) {
    nlohmann::json result;
    for (int64_t run = 0; run <= plan_.steps(); ++run) {
      ASSIGN_OR_RETURN(const Counts before, Count());
      RETURN_IF_ERROR(Meet());
      const double start = Now();
      RETURN_IF_ERROR(Run(scatter, gather));
      const double end = Now();
      RETURN_IF_ERROR(Meet());
      if (run == 0) continue;
      ASSIGN_OR_RETURN(const Counts after, Count());
      result["starts"].push_back(start);
      result["ends"].push_back(end);
      for (size_t link = 0; link < after.size(); ++link) {
        result["payload"].push_back(after[link].first - before[link].first);
        result["wire"].push_back(after[link].second - before[link].second);
      }
    }
    AddError(scatter, gather, result);
    RETURN_IF_ERROR(Meet());
    return result;
  }

  // A host that left first might take with it what it has still to pass on.
  void Linger() {
    while (TakeFrame().ok()) {
    }
  }

 private:
  // By level: the payload sent, and all that the interface has sent.
  using Counts = std::vector<std::pair<int64_t, int64_t>>;

  absl::Status Meet() { return collectives_.Share(Note()).status(); }

  absl::Status TakeFrame() {
    ASSIGN_OR_RETURN(std::optional<Transport::Delivery> next, transport_->Receive(kPatience));
    if (!next.has_value())
      return absl::DeadlineExceededError(
          absl::StrCat("the other hosts have been silent for ", kPatience, " s"));
    if (next->stream.channel == Channel::kPieces) collectives_.Receive(next->frame);
    return absl::OkStatus();
  }

  absl::StatusOr<Counts> Count() const {
    TaskReport report;
    transport_->AddTo(report);
    Counts counts;
    for (const int64_t payload : report.worker().link_bytes()) {
      const size_t interface = plan_.shape() == Plan::BCUBE ? counts.size() + 1 : 0;
      ASSIGN_OR_RETURN(
          const std::string text,
          ReadFile(absl::StrCat("/sys/class/net/eth", interface, "/statistics/tx_bytes")));
      if (!absl::SimpleAtoi(text, &counts.emplace_back(payload, 0).second))
        return absl::InternalError("cannot read an interface's counter");
    }
    return counts;
  }

  Piece NameOf(int64_t turn, int index) const {
    Piece piece;
    piece.set_turn(turn);
    piece.set_index(index);
    piece.set_root(plan_.chunks(index).owner());
    piece.set_lane(plan_.chunks(index).lane());
    piece.set_size(plan_.chunks(index).size());
    return piece;
  }

  Piece InputPiece(int64_t turn, int index) const {
    Piece piece = NameOf(turn, index);
    piece.set_count(1);
    piece.set_payload(
        RawPayload({&input_[plan_.chunks(index).offset()], static_cast<size_t>(piece.size())}));
    return piece;
  }

  absl::Status Keep(int index, const Codec& codec, const Piece& piece) {
    const Plan::Chunk& chunk = plan_.chunks(index);
    ASSIGN_OR_RETURN(absl::Cord bytes, codec.FromPayload(piece.payload(), chunk.size()));
    std::fill_n(&output_[chunk.offset()], chunk.size(), 0);
    codec.DecodeAdd(bytes, chunk.size(), 1, &output_[chunk.offset()]);
    return absl::OkStatus();
  }

  absl::Status Run(bool scatter, bool gather) {
    const int64_t turn = collectives_.NewTurns(1);
    for (int i = 0; scatter && i < plan_.chunks_size(); ++i)
      collectives_.Scatter(InputPiece(turn, i));
    for (int i = 0; i < plan_.chunks_size(); ++i) {
      if (plan_.chunks(i).owner() != rank_) continue;
      Piece piece = InputPiece(turn, i);
      if (scatter) {
        ASSIGN_OR_RETURN(const Piece sum, collectives_.AwaitSummed(piece));
        piece.set_payload(sum.payload());
      }
      if (!gather) RETURN_IF_ERROR(Keep(i, Codec::Raw(), piece));
      if (gather) collectives_.Gather(std::move(piece));
    }
    for (int i = 0; gather && i < plan_.chunks_size(); ++i) {
      ASSIGN_OR_RETURN(const Piece piece, collectives_.AwaitGathered(NameOf(turn, i)));
      RETURN_IF_ERROR(Keep(i, codec_, piece));
    }
    return absl::OkStatus();
  }

  // Of the last run, against sums in double precision.
  void AddError(bool scatter, bool gather, nlohmann::json& result) const {
    double error = 0;
    double size = 0;
    for (const Plan::Chunk& chunk : plan_.chunks()) {
      if (!gather && chunk.owner() != rank_) continue;
      for (int64_t i = chunk.offset(); i < chunk.offset() + chunk.size(); ++i) {
        double exact = scatter ? 0 : InputOf(chunk.owner(), i);
        for (int rank = 0; scatter && rank < plan_.workers_size(); ++rank)
          exact += InputOf(rank, i);
        error += (output_[i] - exact) * (output_[i] - exact);
        size += exact * exact;
      }
    }
    result["squared_error"] = error;
    result["squared_size"] = size;
  }

  const Plan plan_;
  const int rank_;
  const Codec codec_;
  Transport* transport_;
  Collectives collectives_;
  std::vector<float> input_;
  std::vector<float> output_;
};

}  // namespace

absl::Status RunCollectiveMember(const Flags& flags) {
  spdlog::set_level(spdlog::level::warn);
  ASSIGN_OR_RETURN(const std::string bytes, ReadFile(flags.file));
  Assignment assignment;
  if (!assignment.ParseFromString(bytes) || assignment.rank() >= assignment.plan().workers_size())
    return Invalid(flags.file, " is not from `tandem bench collective`");
  const Plan::Worker& own = assignment.plan().workers(assignment.rank());
  std::vector<std::string> addresses(own.addresses().begin(), own.addresses().end());
  addresses.insert(addresses.end(), own.links().begin(), own.links().end());
  ExchangeService exchange;
  ASSIGN_OR_RETURN(const auto listener, Listener::Start(addresses, {&exchange}));
  const auto transport = NewPeerStreams(assignment, exchange, Access());
  RETURN_IF_ERROR(transport->Connect(assignment.plan(), {Channel::kPieces}, /*joining=*/false));

  CollectiveRunner runner(assignment, transport.get());
  nlohmann::json results;
  ASSIGN_OR_RETURN(results["allgather"], runner.Measure(/*scatter=*/false, /*gather=*/true));
  ASSIGN_OR_RETURN(results["reduce-scatter"], runner.Measure(/*scatter=*/true, /*gather=*/false));
  ASSIGN_OR_RETURN(results["all-reduce"], runner.Measure(/*scatter=*/true, /*gather=*/true));
  std::cout << results.dump() << "\n" << std::flush;
  runner.Linger();
  return absl::OkStatus();
}

}  // namespace tandem
