#include "worker/transport/peers/peer.h"

#include <cmath>
#include <cstring>
#include <deque>
#include <random>

#include "common/placement/plan.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Floats = std::vector<float>;

struct Shape {
  Plan::Shape kind;
  int workers;
  int levels = 0;
};

// Every plan that fits 1 to 17 workers.
std::vector<Shape> AllShapes() {
  std::vector<Shape> shapes;
  for (int workers = 1; workers <= 17; ++workers) {
    shapes.push_back({Plan::RING, workers});
    shapes.push_back({Plan::DIRECT, workers});
    for (int levels = 1; levels <= 4; ++levels) {
      if (CubeSide(workers, levels) > 0) shapes.push_back({Plan::BCUBE, workers, levels});
    }
  }
  return shapes;
}

float WholeNumber(int rank, int64_t index) {
  return static_cast<float>(static_cast<int>(ops::Mix64(ops::SubSeed(rank, index)) % 2001) - 1000);
}

// Real Peers, on links that take turns as a seed decides.
class Peers {
 public:
  Peers(Shape shape, int64_t size, const std::string& settings)
      : size_(size), random_(size), inboxes_(shape.workers) {
    job_ = Parse<Job>("sync { bsp {} } plan { direct {} sharded: true } " + settings);
    plan_.set_shape(shape.kind);
    plan_.set_levels(shape.levels);
    plan_.mutable_layout()->add_tensors()->add_shape(size);
    for (int rank = 0; rank < shape.workers; ++rank)
      plan_.add_workers()->set_name(absl::StrCat(rank));
    DealChunks(plan_);
    for (int rank = 0; rank < shape.workers; ++rank) {
      Peer::Ends ends{
          [=, this](int to, WorkerFrame frame) { links_[{rank, to}].push_back(std::move(frame)); },
          [=, this](StreamId stream, OwnerFrame frame) {
            if (stream.channel == Channel::kPieces) inboxes_[rank].push_back(std::move(frame));
          }};
      peers_.push_back(std::make_unique<Peer>(job_, plan_, rank, std::move(ends)));
      EXPECT_OK(peers_.back()->Begin(plan_, {Channel::kPieces}, /*joining=*/false));
    }
  }

  // A reduce-scatter, and an allgather of its sums. Returns each worker's copy.
  std::vector<Floats> AllReduce() {
    for (int rank = 0; rank < plan_.workers_size(); ++rank) {
      for (int i = 0; i < plan_.chunks_size(); ++i) Scatter(rank, i);
    }
    Carry();
    for (int rank = 0; rank < plan_.workers_size(); ++rank) {
      for (const OwnerFrame& sum : std::exchange(inboxes_[rank], {})) {
        EXPECT_EQ(sum.summed().count(), plan_.workers_size());
        WorkerFrame frame;
        *frame.mutable_gather() = sum.summed();
        frame.mutable_gather()->set_lane(plan_.chunks(sum.summed().index()).lane());
        EXPECT_OK(peers_[rank]->Send({Channel::kPieces, rank}, std::move(frame), 0));
      }
    }
    Carry();
    ++turn_;
    std::vector<Floats> copies;
    const Codec codec(job_.pull());
    for (std::vector<OwnerFrame>& inbox : inboxes_) {
      Floats& copy = copies.emplace_back(size_);
      for (const OwnerFrame& frame : std::exchange(inbox, {})) {
        const Plan::Chunk& chunk = plan_.chunks(frame.gathered().index());
        absl::Cord bytes = codec.FromPayload(frame.gathered().payload(), chunk.size()).value();
        codec.DecodeAdd(BytesOf(bytes), chunk.size(), 1, &copy[chunk.offset()]);
      }
    }
    return copies;
  }

  Floats ExactSum() const {
    Floats sum(size_);
    for (int64_t i = 0; i < size_; ++i) {
      for (int rank = 0; rank < plan_.workers_size(); ++rank) sum[i] += WholeNumber(rank, i);
    }
    return sum;
  }

  Peer& peer(int rank) { return *peers_[rank]; }

 private:
  void Scatter(int rank, int index) {
    const Plan::Chunk& chunk = plan_.chunks(index);
    Floats values(chunk.size());
    for (int i = 0; i < chunk.size(); ++i) values[i] = WholeNumber(rank, chunk.offset() + i);
    WorkerFrame frame;
    Piece& piece = *frame.mutable_scatter();
    piece.set_turn(turn_);
    piece.set_index(index);
    piece.set_root(chunk.owner());
    piece.set_lane(chunk.lane());
    piece.set_size(chunk.size());
    piece.set_count(1);
    piece.set_payload(Codec::Raw().Pack(absl::MakeSpan(values), 0));
    EXPECT_OK(peers_[rank]->Send({Channel::kPieces, rank}, std::move(frame), 0));
  }

  // One frame in eight arrives twice.
  void Carry() {
    while (!links_.empty() && !testing::Test::HasFailure()) {
      const auto link = std::next(links_.begin(), static_cast<int>(random_() % links_.size()));
      const auto [from, to] = link->first;
      EXPECT_THAT(TargetsOf(plan_, from), testing::Contains(to));
      EXPECT_OK(peers_[to]->Receive(from, link->second.front(), 0));
      if (random_() % 8 != 0) link->second.pop_front();
      if (link->second.empty()) links_.erase(link);
    }
  }

  int64_t size_;
  std::mt19937_64 random_;
  Job job_;
  Plan plan_;
  int64_t turn_ = 0;
  std::vector<std::unique_ptr<Peer>> peers_;
  std::map<std::pair<int, int>, std::deque<WorkerFrame>> links_;
  std::vector<std::vector<OwnerFrame>> inboxes_;
};

double RelativeError(const Floats& got, const Floats& exact) {
  double error = 0;
  double size = 0;
  for (size_t i = 0; i < exact.size(); ++i) {
    error += std::pow(got[i] - exact[i], 2);
    size += std::pow(exact[i], 2);
  }
  return std::sqrt(error / size);
}

TEST(Peer, EveryPlanSumsWholeNumbersExactly) {
  for (const Shape shape : AllShapes()) {
    for (const int64_t size : {1, 2, 17, 4095, 4096, 4097, 4096 * 2 * shape.workers + 5}) {
      Peers peers(shape, size, "");
      const Floats exact = peers.ExactSum();
      for (const Floats& copy : peers.AllReduce())
        ASSERT_TRUE(copy == exact) << shape.kind << " of " << shape.workers << ", size " << size;
    }
  }
}

TEST(Peer, LossyCodecsLeaveIdenticalCopiesNearTheSum) {
  const std::pair<const char*, double> codecs[] = {
      {"half { format: BF16 }", 0.02}, {"int8 {}", 0.03},         {"int4 {}", 0.45},
      {"zfp { bits: 16 }", 1e-3},      {"zfp { bits: 8 }", 0.08}, {"qsgd { bits: 8 }", 0.05}};
  for (const Shape shape : AllShapes()) {
    for (const auto& [codec, most] : codecs) {
      Peers peers(shape, 2 * 4096 + 77, absl::StrCat("push { ", codec, " } pull { ", codec, " }"));
      const std::vector<Floats> copies = peers.AllReduce();
      for (const Floats& copy : copies)
        ASSERT_EQ(std::memcmp(copy.data(), copies[0].data(), copy.size() * sizeof(float)), 0);
      const double error = RelativeError(copies[0], peers.ExactSum());
      EXPECT_TRUE(error > 0 && error < most) << codec << " on " << shape.workers << ": " << error;
    }
  }
}

TEST(Peer, WithErrorFeedbackTheLossesOfTheHopsDoNotAddUp) {
  const auto error_of_mean = [](bool feedback) {
    Peers peers({Plan::RING, 5}, 5 * 4096,
                absl::StrCat(
                    "push { int4 {} } plan { error_feedback: ", feedback ? "true" : "false", " }"));
    Floats mean(peers.ExactSum().size());
    for (int turn = 0; turn < 40; ++turn) {
      const Floats sum = peers.AllReduce()[0];
      for (size_t i = 0; i < sum.size(); ++i) mean[i] += sum[i] / 40;
    }
    return RelativeError(mean, peers.ExactSum());
  };
  EXPECT_LT(error_of_mean(true), error_of_mean(false) / 10);
}

TEST(Peer, EachLinkCarriesItsShareAndNoMore) {
  for (const Shape shape :
       {Shape{Plan::BCUBE, 9, 2}, {Plan::BCUBE, 8, 3}, {Plan::RING, 6}, {Plan::DIRECT, 6}}) {
    const int links = std::max(shape.levels, 1);
    const int64_t slot = 2 * int64_t{4096};
    Peers peers(shape, slot * shape.workers * links, "");
    peers.AllReduce();
    for (int rank = 0; rank < shape.workers; ++rank)
      EXPECT_EQ(peers.peer(rank).link_bytes(),
                std::vector<int64_t>(links, slot * 4 * 2 * (shape.workers - 1)));
  }
}

TEST(Topology, ARingLeavesOutAWorkerThatIsStillReadingItsData) {
  const Plan plan =
      Parse<Plan>("shape: RING workers {} workers {} workers { standing: CANDIDATE }");
  EXPECT_EQ(TargetsOf(plan, 1), std::vector{0});
  EXPECT_EQ(SourcesOf(plan, 0), std::vector{1});
}

TEST(Peer, AMessageThatMakesNoSenseIsRefused) {
  const std::pair<const char*, const char*> cases[] = {
      {"push {}", "not a frame for a worker"},
      {"peer_message { sequence: 5 }", "message 0 is missing"},
      {"peer_message { root: 9 }", "names a worker or a lane"},
      {"peer_message { lane: 1 }", "names a worker or a lane"},
      {"peer_message { way: REDUCE root: 2 for_owner { push { chunk: 1 } } }", "has no chunk 1"},
      {"peer_message { way: REDUCE root: 0 for_owner { push { piece: 0 } } }",
       "does not go this way"}};
  for (const auto& [frame, error] : cases) {
    Peers peers({Plan::RING, 3}, 10, "");
    EXPECT_ERROR(peers.peer(1).Receive(0, Parse<WorkerFrame>(frame), 0), error);
  }
}

}  // namespace
}  // namespace tandem
