// A cluster on separate hosts: network namespaces in which each daemon sees only its own folder.

#include <ranges>

#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "common/layout/layout.h"
#include "tests/support/cluster.h"
#include "tests/support/toy_data.h"
#include "tools/bench/cluster/network.h"

namespace tandem {
namespace {

class Hosts : public ClusterTest {
 protected:
  void SetUp() override {
    auto network = Network::Create(std::vector<Network::Link>(5, {"100mbit"}));
    if (!network.ok()) GTEST_SKIP() << network.status().message();
    network_ = *std::move(network);
  }

  // Runs the daemon in its namespace, where `own` is a mount of the folder `name` and the other
  // hosts' folders are hidden.
  void StartOn(Words launcher, const std::string& name, const std::string& executable,
               const std::string& config) {
    ASSERT_OK(MakeDirectories(TestDir() / "hosts" / name));
    ASSERT_OK(MakeDirectories(TestDir() / "own"));
    launcher.insert(
        launcher.end(),
        {"sh", "-c", R"(mount --bind "hosts/$0" own && mount -t tmpfs none hosts && exec "$@")",
         name});
    Start(executable, absl::StrCat("name: '", name, "' ", config), launcher);
  }

  std::unique_ptr<Network> network_;
};

TEST_F(Hosts, TrainWithNoSharedFolderAndAWorkerBehindNat) {
  if (!RunCommand({"nft", "--version"}, 30).ok()) GTEST_SKIP() << "nftables is not installed";
  const std::vector<Host>& hosts = network_->hosts();
  // Host 3 is a router, with a private network behind it that no other host has a route to.
  const std::string router = hosts[3].launcher.back();
  const std::string inside = network_->AddNamespace().value();
  const Path rules = WriteTestFile("nat.nft", R"(table ip nat { chain out {
      type nat hook postrouting priority 100; oifname "eth0" masquerade; }; })");
  ASSERT_OK(RunLines({
      absl::StrFormat("ip -n %s link add lan type veth peer name eth0 netns %s", router, inside),
      absl::StrFormat("ip -n %s address add 10.78.0.1/24 dev lan", router),
      absl::StrFormat("ip -n %s link set lan up", router),
      absl::StrFormat("ip -n %s address add 10.78.0.2/24 dev eth0", inside),
      absl::StrFormat("ip -n %s link set eth0 up", inside),
      absl::StrFormat("ip -n %s route add default via 10.78.0.1", inside),
  }));
  ASSERT_OK(RunCommand({"ip", "netns", "exec", router, "sh", "-c",
                        R"(echo 1 >/proc/sys/net/ipv4/ip_forward && nft -f "$0")", rules},
                       30));

  const std::string worker =
      "coordinator: '10.77.0.1:7000' device: CPU threads: 1 data_root: 'own'";
  for (const char* name : {"near", "hidden"}) WriteToyData(TestDir() / "hosts" / name, "x", 500);
  StartOn({"ip", "netns", "exec", inside}, "hidden", "tandem-worker", worker);
  StartOn(hosts[2].launcher, "near", "tandem-worker", worker);
  StartOn(hosts[1].launcher, "second", "tandem-server",
          "insecure: true listen: '10.77.0.2:7000' coordinator: '10.77.0.1:7000'");
  StartOn(hosts[0].launcher, "first", "tandem-server",
          "insecure: true listen: '0.0.0.0:7000' advertise: '10.77.0.1:7000' state_dir: 'own'");

  Words user = hosts[4].launcher;
  user.insert(user.end(), {"env", "TANDEM_COORDINATOR=10.77.0.1:7000"});
  ASSERT_TRUE(Eventually([&] { return Tandem({"status"}, user).status == 0; }));
  WriteTestFile("job.txtpb", ToyJobText(TestDir()) + "plan { servers { shards: 2 } }");
  const Finished submit = Tandem({"submit", "job.txtpb", "--report", "report.json", "--set",
                                  "data={train:'x-images-idx3'}", "--set", "stop.steps=400"},
                                 user);
  ASSERT_EQ(submit.status, 0) << submit.err;
  const nlohmann::json report = ReadJson(TestDir() / "report.json");
  EXPECT_GT(report["metrics"]["accuracy"], 0.9);
  ASSERT_EQ(Tandem({"export", report["id"], "--out", "m"}, user).status, 0);
  EXPECT_EQ(report["model_hash"],
            HashText(HashParameters(0, ReadSafetensors(TestDir() / "m/model.safetensors").values)));
}

TEST_F(Hosts, TheAutomaticModeFollowsTheLinkAndSaysWhy) {
  const std::vector<Host>& hosts = network_->hosts();
  Start("tandem-server", "insecure: true listen: '10.77.0.1:7000'", hosts[0].launcher);
  Start("tandem-worker", "coordinator: '10.77.0.1:7000' device: CPU threads: 1", hosts[1].launcher);
  Words user = hosts[2].launcher;
  user.insert(user.end(), {"env", "TANDEM_COORDINATOR=10.77.0.1:7000"});
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Words submit = {"submit",
                        "job.txtpb",
                        "--set=workers=1",
                        "--set=model.mlp.hidden=[1024,1024]",
                        "--set=stop.steps=1000000000",
                        "--set=data={train:'train-images-idx3'}",
                        "--set=eval.every_steps=0"};
  std::string id;
  ASSERT_TRUE(Eventually([&] { return !(id = Tandem(submit, user).out).empty(); }));
  id.pop_back();
  const auto says = [&](const char* reason) {
    return Eventually(
        [&] { return Tandem({"status", id}, user).out.find(reason) != std::string::npos; });
  };
  ASSERT_OK(network_->SetRate(1, "200kbit"));
  EXPECT_TRUE(says("the link is slow"));
  ASSERT_OK(network_->SetRate(1, "10gbit"));
  EXPECT_TRUE(Eventually([&] {
    return Tandem({"status", id}, user).out.find("the link is slow") == std::string::npos;
  }));
}

TEST_F(Hosts, BenchQualityComparesSettingsBehindADelayAndDrawsThem) {
  if (!Exists("/dev/net/tun")) GTEST_SKIP() << "there is no /dev/net/tun";
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Finished bench =
      Tandem({"bench", "quality", "job.txtpb", "--delay", "10", "--device", "cpu", "--set",
              "stop.steps=20", "--try", "<half>: push={half{}}; pull={half{}}; sync={bsp{}}",
              "--plot", "plot.svg", "--workers", "2,3", "--workers-plot", "workers.svg"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  // Half of each of 20 rounds, and a quarter of one to close.
  EXPECT_THAT(bench.out, testing::ContainsRegex("lone worker +1 .*BSP +2 +1.0x .*<half> +2 +1.9x"));
  EXPECT_THAT(ReadFile(TestDir() / "plot.svg").value(),
              testing::HasSubstr(">&lt;half&gt;, 3</text>"));
  EXPECT_THAT(ReadFile(TestDir() / "workers.svg").value(),
              testing::HasSubstr(">lone worker</text>"));
}

TEST_F(Hosts, EachLinkOfACubeCarriesItsShareOfAnAllReduce) {
  const Finished bench =
      Tandem({"bench", "collective", "--levels", "2", "--plan", "bcube", "--rate", "1gbit",
              "--values", "524288", "--repeats", "1", "--json"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  const nlohmann::json row = nlohmann::json::parse(bench.out)["rows"][2];
  EXPECT_EQ(row["payload"], nlohmann::json({0.75, 0.75}));
  EXPECT_GT(row["wire"][0], 0.75);
  EXPECT_LT(row["error"], 1e-6);
}

// The workers name no switches, so the coordinator has only their links' subnets to go by.
TEST_F(Hosts, ACubeIsFoundFromItsSubnetsAndGoesOnWhenALinkIsDown) {
  ASSERT_OK(network_->AddCube(4, 2, ""));
  const std::vector<Host>& hosts = network_->hosts();
  address_ = hosts[0].ip + ":7000";
  StartCoordinator("insecure: true roles: COORDINATOR member_timeout_seconds: 3",
                   hosts[0].launcher);
  for (const Host& host : hosts | std::views::drop(1)) {
    Start(
        "tandem-worker",
        absl::StrFormat(
            "name: '%s' coordinator: '%s' device: CPU threads: 1 insecure: true listen: '%s:7100' "
            "links: ['%s:7100', '%s:7100']",
            host.ip, address_, host.ip, host.links[0], host.links[1]),
        host.launcher);
  }
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const auto ctl = [&](Words words) {
    words.insert(words.end(), {"--coordinator", address_});
    return Tandem(words, hosts[0].launcher).out;
  };
  ctl({"submit", "job.txtpb", "--set", "workers=4", "--set", "plan={bcube{}}", "--set",
       "stop.steps=1000000000"});
  nlohmann::json job;
  const auto reaches = [&](const char* plan, int64_t rounds) {
    return Eventually([&] {
      job = nlohmann::json::parse(ctl({"status", "--json"}))["jobs"][0];
      return job["plan"] == plan && job["rounds"] > rounds;
    });
  };
  ASSERT_TRUE(reaches("BCube(2,2)", 0)) << job;
  ASSERT_OK(RunLines({absl::StrFormat("ip -n %s link set eth2 down", hosts[4].launcher.back())}));
  ASSERT_TRUE(reaches("direct", 0)) << job;
  EXPECT_THAT(job["warning"].get<std::string>(), testing::HasSubstr("the level-1 link of worker"));
  EXPECT_TRUE(reaches("direct", job["rounds"].get<int64_t>() + 5)) << job;
  EXPECT_EQ(job["workers"].size(), 4);
}

TEST_F(Hosts, ReportedBytesAgreeWithInterfaceCounters) {
  WriteTestFile("job.txtpb", ToyJobText(TestDir()));
  const Finished bench =
      Tandem({"bench", "train", "job.txtpb", "--json", "--rate", "1gbit", "--device", "cpu",
              "--set", "model.mlp.hidden=[1024,512]", "--set", "push.top_k.density=0.2", "--set",
              "sync={losp{max_steps:2}}", "--set", "stop.steps=30"});
  ASSERT_EQ(bench.status, 0) << bench.err;
  const nlohmann::json trial = nlohmann::json::parse(bench.out)["trials"][0];
  const double reported =
      trial["link"]["bytes_pushed"].get<double>() + trial["link"]["bytes_pulled"].get<double>();
  EXPECT_GT(trial["interface_bytes"], reported);
  EXPECT_LT(trial["interface_bytes"], 1.15 * reported);
}

}  // namespace
}  // namespace tandem
