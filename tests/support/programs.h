// Runs the built executables as a user would.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/base/process.h"
#include "nlohmann/json.hpp"

namespace tandem {

using Words = std::vector<std::string>;

// The folder of the executables.
Path BinDir();

// A process that runs in the test's folder, with its output and its errors kept apart.
class Program {
 public:
  // The first word is one of the executables. `launcher` goes before it.
  explicit Program(const Words& words, const Words& launcher = {});

  // Returns its exit status, or -1 if it is still there after `seconds`.
  int Wait(double seconds = 240) { return child_->Wait(seconds).value_or(-1); }
  void Signal(int signal) const { child_->Signal(signal); }
  int pid() const { return child_->pid(); }
  // The ids of the processes that it has started.
  std::vector<int> children() const;
  std::string out() const;
  std::string err() const;

 private:
  Path out_;
  Path err_;
  std::unique_ptr<Child> child_;
};

struct Finished {
  int status;
  std::string out;
  std::string err;
};

// Runs `tandem WORDS...` to its end.
Finished Tandem(Words words, const Words& launcher = {});

nlohmann::json ReadJson(const Path& path);

struct Safetensors {
  nlohmann::json header;
  std::vector<float> values;
};
Safetensors ReadSafetensors(const Path& path);

}  // namespace tandem
