// What is downloaded, checked against a local web server: data sets and the installer.

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <array>
#include <map>
#include <thread>

#include "absl/log/check.h"
#include "absl/strings/str_split.h"
#include "tests/support/expect.h"
#include "tests/support/programs.h"
#include "worker/data/fetch.h"

namespace tandem {
namespace {

constexpr char kSha256OfAbc[] = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

class WebServer {
 public:
  explicit WebServer(std::map<std::string, std::string> files) : files_(std::move(files)) {
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    socklen_t size = sizeof(address);
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    CHECK(bind(socket_, generic, size) == 0 && listen(socket_, 8) == 0 &&
          getsockname(socket_, generic, &size) == 0);
    url = absl::StrCat("http://127.0.0.1:", ntohs(address.sin_port));
    thread_ = std::thread(&WebServer::Serve, this);
  }
  WebServer(const WebServer&) = delete;
  WebServer& operator=(const WebServer&) = delete;
  ~WebServer() {
    shutdown(socket_, SHUT_RDWR);
    thread_.join();
    close(socket_);
  }

  std::string url;

 private:
  void Serve() const {
    for (int client = 0; (client = accept(socket_, nullptr, nullptr)) >= 0; close(client)) {
      std::array<char, 4096> request{};
      CHECK(read(client, request.data(), request.size() - 1) > 0);
      const std::vector<std::string> words = absl::StrSplit(request.data(), ' ');
      const auto file = files_.find(words.at(1));
      const std::string answer = file == files_.end() ? "HTTP/1.0 404 Not Found\r\n\r\n"
                                                      : "HTTP/1.0 200 OK\r\n\r\n" + file->second;
      CHECK(write(client, answer.data(), answer.size()) > 0);
    }
  }

  std::map<std::string, std::string> files_;
  int socket_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  std::thread thread_;
};

TEST(Download, FetchesAFileWhoseContentsAreThenChecked) {
  WriteTestFile("abc", "abc");
  ASSERT_OK(RunCommand({"gzip", "abc"}, 60, TestDir()));
  const WebServer web({{"/good", ReadFile(TestDir() / "abc.gz").value()}, {"/bad", "abd"}});
  const Path file = TestDir() / "file";
  ASSERT_OK(Download(web.url + "/good", file));
  EXPECT_OK(CheckSha256(file, kSha256OfAbc));
  ASSERT_OK(Download(web.url + "/bad", file));
  EXPECT_ERROR(CheckSha256(file, kSha256OfAbc), "does not match");
  EXPECT_ERROR(Download(web.url + "/absent", file), "/absent: HTTP response code said error");
}

TEST(Download, AMirrorWithTheWrongFilesLeavesNothingInTheCache) {
  if (Exists("/usr/share/datasets/fashion-mnist")) GTEST_SKIP() << "the data set is installed";
  const WebServer web({{"/train-images-idx3-ubyte.gz", "x"},
                       {"/train-labels-idx1-ubyte.gz", "x"},
                       {"/t10k-images-idx3-ubyte.gz", "x"},
                       {"/t10k-labels-idx1-ubyte.gz", "x"}});
  const Finished run = Tandem({"run", std::filesystem::absolute("configs/jobs/fashion_mlp.txtpb")},
                              {"env", "TANDEM_CACHE=cache", "TANDEM_DATASET_MIRROR=" + web.url});
  EXPECT_EQ(run.status, 2);
  EXPECT_THAT(run.err, testing::HasSubstr("does not match its SHA-256"));
  EXPECT_FALSE(Exists(TestDir() / "cache/datasets/fashion-mnist"));
}

TEST(Download, TheInstallerIsKeptOnlyIfItMatchesItsPublishedHash) {
  if (!RunCommand({"curl", "--version"}, 30).ok()) GTEST_SKIP() << "curl is not installed";
#ifdef __aarch64__
  const std::string path = "/micromamba-linux-aarch64";
#else
  const std::string path = "/micromamba-linux-64";
#endif
  for (const std::string program : {"abd", "abc"}) {
    const WebServer web({{path, program}, {path + ".sha256", absl::StrCat(kSha256OfAbc, "\n")}});
    const auto fetched =
        RunCommand({"env", "TANDEM_CACHE=" + TestDir().string(), "TANDEM_MICROMAMBA_URL=" + web.url,
                    "bash", "-c", "source tools/toolchain.sh && fetch_micromamba"},
                   60);
    EXPECT_EQ(fetched.ok(), program == "abc") << fetched.status();
    EXPECT_EQ(access((TestDir() / "micromamba").c_str(), X_OK) == 0, program == "abc");
  }
}

}  // namespace
}  // namespace tandem
