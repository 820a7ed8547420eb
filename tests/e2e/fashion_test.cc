// The README's first command, on the real data.

#include "tests/support/expect.h"
#include "tests/support/programs.h"

namespace tandem {
namespace {

TEST(FashionMlp, Reaches87PercentWith500TimesFewerBytes) {
  const Finished run = Tandem({"run", std::filesystem::absolute("configs/jobs/fashion_mlp.txtpb"),
                               "--report", "report.json"});
  ASSERT_EQ(run.status, 0) << run.err;
  const nlohmann::json report = ReadJson(TestDir() / "report.json");
  EXPECT_EQ(report["parameters"], 1333770);
  EXPECT_EQ(report["shards"].size(), 2);
  EXPECT_GE(report["metrics"]["accuracy"], 0.87);
  EXPECT_LE(report["bytes_pushed"].get<double>() + report["bytes_pulled"].get<double>(),
            2 * 2 * 1000 * 4.0 * 1333770 / 500);
}

}  // namespace
}  // namespace tandem
