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
  FakeRelay(std::string name, World* world) : name_(std::move(name)), world_(world) {}

  absl::Status Act(uint64_t /*random*/) override {
    if (assignment.plan().generation() > plan_.generation()) Follow();
    for (Upstream& upstream : upstreams_) {
      upstream.stream->Tend();
      upstream.stream_server.Tend();
      if (upstream.handler != nullptr) RETURN_IF_ERROR(upstream.handler->Tick(world_->now));
    }
    world_->rows_summed += status_.updates().taken() - status_.updates().passed();
    status_.Clear();
    return absl::OkStatus();
  }

  absl::Status Deliver(const std::shared_ptr<Wire>& wire, bool repeated) override {
    for (Upstream& upstream : upstreams_) {
      if (wire->open.owner() != plan_.owners(upstream.owner).name() ||
          wire->open.rows() != upstream.rows)
        continue;
      if (wire->server == name_) return upstream.stream_server.Deliver(wire, repeated, world_->now);
      const std::optional<OwnerFrame> frame = upstream.stream->Take(wire, repeated);
      if (frame.has_value()) return Take(*frame, upstream);
    }
    return absl::OkStatus();
  }

  TaskReport Report() const override {
    TaskReport report;
    report.set_phase(TaskReport::READY);
    report.set_generation(plan_.generation());
    for (const Upstream& upstream : upstreams_) upstream.stream->AddOutage(report);
    return report;
  }

  std::map<int, std::vector<float>> Model() const override { return {}; }
  void Poison() override {}

 private:
  struct Upstream {
    int owner = 0;
    bool rows = false;
    std::optional<FakeStream> stream;
    std::unique_ptr<RelayHandler> handler;
    FakeStreamServer stream_server;
  };

  void Follow() {
    plan_ = assignment.plan();
    index_ = assignment.rank();
    upstreams_.clear();
    for (int owner = 0; owner < plan_.owners_size(); ++owner) {
      for (const bool rows : {false, true}) {
        if (rows && !plan_.layout().has_table()) continue;
        Upstream& upstream = upstreams_.emplace_back();
        upstream.owner = owner;
        upstream.rows = rows;
        upstream.stream.emplace(world_, name_, plan_.owners(owner).name(),
                                OpenOfRelay(plan_, index_, owner, rows));
      }
    }
  }

  absl::Status Take(const OwnerFrame& frame, Upstream& upstream) {
    world_->hot_set = std::max(world_->hot_set, frame.hot_set().number());
    if (!frame.has_opened() || !frame.ranks().empty()) {
      ASSIGN_OR_RETURN(const FrameHandler::OutgoingFrames outgoing,
                       upstream.handler->ReceiveFromOwner(frame));
      upstream.stream_server.Post(outgoing);
      return absl::OkStatus();
    }
    upstream.handler =
        NewRelayHandler(assignment.job(), upstream.rows,
                        {plan_, index_, upstream.owner,
                         [&](WorkerFrame up) { upstream.stream->Send(std::move(up)); }, &status_});
    upstream.stream_server.Attach(upstream.handler.get());
    return absl::OkStatus();
  }

  static std::unique_ptr<RelayHandler> NewRelayHandler(const Job& job, bool rows,
                                                       const RelayHandler::Context& context) {
    if (rows) return std::make_unique<RowRelay>(job, context);
    return std::make_unique<ChunkRelay>(job, context);
  }

  const std::string name_;
  World* world_;
  Plan plan_;
  int index_ = 0;
  RelayStatus status_;
  std::deque<Upstream> upstreams_;
};

}  // namespace

std::unique_ptr<FakeTask> NewFakeRelay(std::string name, World* world) {
  return std::make_unique<FakeRelay>(std::move(name), world);
}

}  // namespace tandem
