#include "common/membership/share_pieces.h"

#include "tests/support/expect.h"

namespace tandem {
namespace {

std::vector<std::string> Sent(bool halt) {
  CheckpointShare share{.halt = halt};
  share.manifest.add_workers();
  share.manifest.mutable_progress()->set_rounds(7);
  for (const int offset : {0, 4}) {
    share.Add("first_moment", 0, offset, 4);
    share.Add("model", std::nullopt, offset, 4);
  }
  std::vector<std::string> sent;
  EXPECT_OK(SendShare(share, {}, [&](const CheckpointPiece& piece) {
    const Manifest& manifest = piece.share();
    EXPECT_EQ(piece.share_bytes(), 64);
    sent.push_back(piece.has_part() ? piece.part().array()
                                    : absl::StrCat("round ", manifest.progress().rounds(), ", ",
                                                   manifest.parts_size(), " parts, ",
                                                   manifest.workers_size(), " workers"));
    return absl::OkStatus();
  }));
  return sent;
}

TEST(SharePieces, AHaltingJobsModelIsACheckpointBeforeAnyOtherStateIsSent) {
  EXPECT_THAT(Sent(/*halt=*/true),
              testing::ElementsAre("model", "model", "round 7, 2 parts, 0 workers", "first_moment",
                                   "first_moment", "round 7, 4 parts, 1 workers"));
  EXPECT_THAT(Sent(/*halt=*/false), testing::SizeIs(5));
}

}  // namespace
}  // namespace tandem
