#include "tests/support/programs.h"

#include <cstring>
#include <fstream>
#include <iterator>

#include "common/base/random.h"
#include "tests/support/expect.h"

namespace tandem {

Path BinDir() { return std::filesystem::absolute("dist/bin"); }

Program::Program(const Words& words, const Words& launcher)
    : out_(TestDir() / absl::StrCat(words[0], "-", absl::Hex(RandomId()), ".out")),
      err_(out_.string() + ".err") {
  Words command = {"sh", "-c", R"(exec "$@" >"$0")", out_};
  command.insert(command.end(), launcher.begin(), launcher.end());
  command.push_back(BinDir() / words[0]);
  command.insert(command.end(), words.begin() + 1, words.end());
  child_ = Child::Start(command, err_, TestDir()).value();
}

std::vector<int> Program::children() const {
  std::ifstream list(absl::StrCat("/proc/", pid(), "/task/", pid(), "/children"));
  return {std::istream_iterator<int>(list), {}};
}

std::string Program::out() const { return ReadFile(out_).value_or(""); }
std::string Program::err() const { return ReadFile(err_).value_or(""); }

Finished Tandem(Words words, const Words& launcher) {
  words.insert(words.begin(), "tandem");
  Program program(words, launcher);
  const int status = program.Wait();
  return {status, program.out(), program.err()};
}

nlohmann::json ReadJson(const Path& path) { return nlohmann::json::parse(ReadFile(path).value()); }

Safetensors ReadSafetensors(const Path& path) {
  const std::string bytes = ReadFile(path).value();
  uint64_t size = 0;
  std::memcpy(&size, bytes.data(), sizeof(size));
  Safetensors file{nlohmann::json::parse(bytes.substr(8, size)),
                   std::vector<float>((bytes.size() - 8 - size) / sizeof(float))};
  std::memcpy(file.values.data(), &bytes[8 + size], file.values.size() * sizeof(float));
  return file;
}

}  // namespace tandem
