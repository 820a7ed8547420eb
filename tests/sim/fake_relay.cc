#include <algorithm>
#include <utility>

#include "common/base/status.h"
#include "common/placement/routes.h"
#include "server/relay/chunk_relay.h"
#include "server/relay/row_relay.h"
#include "tests/sim/fake_member.h"

namespace tandem {
namespace {

class FakeRelay final : public FakeTask {
 public:
  FakeRelay(std::string name, Surroundings* world) : name_(std::move(name)), world_(world) {}

  absl::Status Act(uint64_t /*random*/) override {
    if (assignment.plan().generation() > plan_.generation()) Follow();
    for (Junction& junction : junctions_) {
      junction.stream->Tend();
      junction.board.Tend();
    }
    world_->rows_summed += status_.updates().taken() - status_.updates().passed();
    status_.Clear();
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    for (Junction& junction : junctions_) {
      if (wire->open.owner() != plan_.owners(junction.owner).name() ||
          wire->open.rows() != junction.rows)
        continue;
      if (wire->server == name_) return junction.board.Deliver(wire, repeated);
      const std::optional<OwnerFrame> frame = junction.stream->Take(wire, repeated);
      if (frame.has_value()) return Take(*frame, junction);
    }
    return absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    report.set_phase(TaskReport::READY);
    report.set_generation(plan_.generation());
    for (const Junction& junction : junctions_) junction.stream->AddOutage(report);
    return report;
  }

  std::map<int, std::vector<float>> Model() const override { return {}; }
  void Poison() override {}

 private:
  struct Junction {
    int owner = 0;
    bool rows = false;
    std::optional<FakeStream> stream;
    std::unique_ptr<RelayHandler> handler;
    FakeStreamServer board;
  };

  void Follow() {
    plan_ = assignment.plan();
    index_ = assignment.rank();
    junctions_.clear();
    for (int owner = 0; owner < plan_.owners_size(); ++owner) {
      for (const bool rows : {false, true}) {
        if (rows && !plan_.layout().has_table()) continue;
        Junction& junction = junctions_.emplace_back();
        junction.owner = owner;
        junction.rows = rows;
        junction.stream.emplace(world_, name_, plan_.owners(owner).name(),
                                OpenOfRelay(plan_, index_, owner, rows));
      }
    }
  }

  absl::Status Take(const OwnerFrame& frame, Junction& junction) {
    world_->hot_set = std::max(world_->hot_set, frame.hot_set().number());
    if (!frame.has_opened() || !frame.ranks().empty()) {
      ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames outgoing,
                       junction.handler->ReceiveFromOwner(frame));
      junction.board.Post(outgoing);
      return absl::OkStatus();
    }
    junction.handler =
        NewRelayHandler(assignment.job(), junction.rows,
                        {plan_, index_, junction.owner,
                         [&](WorkerFrame up) { junction.stream->Send(std::move(up)); }, &status_});
    junction.board.Attach(junction.handler.get());
    return absl::OkStatus();
  }

  static std::unique_ptr<RelayHandler> NewRelayHandler(const Job& job, bool rows,
                                                       const RelayHandler::Station& station) {
    if (rows) return std::make_unique<RowRelay>(job, station);
    return std::make_unique<ChunkRelay>(job, station);
  }

  const std::string name_;
  Surroundings* world_;
  Plan plan_;
  int index_ = 0;
  RelayStatus status_;
  std::deque<Junction> junctions_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeRelay(std::string name, Surroundings* world) {
  return std::make_unique<FakeRelay>(std::move(name), world);
}

}  // namespace tandem
