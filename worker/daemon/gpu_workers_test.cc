#include "worker/daemon/gpu_workers.h"

#include "common/config/load.h"
#include "tests/support/expect.h"

namespace tandem {
namespace {

using Names = std::vector<std::string>;

TEST(GpuWorkers, EachHasItsOwnNameGpuAndPorts) {
  const Path file = WriteTestFile("worker.txtpb",
                                  "name: 'box \"7\"' gpus: '2, 0' threads: 3 insecure: true "
                                  "listen: '0.0.0.0:7100' advertise: ['a:7100', '[::1]:9000']");
  const auto workers =
      PlanGpuWorkers(LoadConfig<WorkerConfig>(file).value(), Names{"4", "5", "GPU-c"}).value();
  ASSERT_EQ(workers.size(), 2);
  EXPECT_EQ(workers[0].device, "GPU-c");
  EXPECT_EQ(workers[1].device, "4");
  const WorkerConfig second = LoadConfig<WorkerConfig>(file, workers[1].overrides).value();
  EXPECT_EQ(second.name(), "box \"7\"-gpu0");
  EXPECT_EQ(second.gpus(), "");
  EXPECT_EQ(second.device(), WorkerConfig::CUDA);
  EXPECT_EQ(second.threads(), 3);
  EXPECT_EQ(second.listen(), "0.0.0.0:7101");
  EXPECT_EQ(Names(second.advertise().begin(), second.advertise().end()),
            (Names{"a:7101", "[::1]:9001"}));
}

TEST(GpuWorkers, AllMeansTheVisibleOnes) {
  const auto config = Parse<WorkerConfig>("gpus: 'all'");
  EXPECT_EQ(PlanGpuWorkers(config, Names{"1", "3", "5"}).value().size(), 3);
  EXPECT_ERROR(PlanGpuWorkers(config, Names()), "none is visible");
}

TEST(GpuWorkers, MistakesAreNamed) {
  for (const auto& [text, error] : {std::pair{"gpus: '0,0'", "different numbers"},
                                    {"gpus: 'first'", "different numbers"},
                                    {"gpus: '0,2'", "names GPU 2"},
                                    {"gpus: '0' device: CPU", "device is CPU"}}) {
    EXPECT_ERROR(PlanGpuWorkers(Parse<WorkerConfig>(text), Names{"0", "1"}), error);
  }
}

}  // namespace
}  // namespace tandem
