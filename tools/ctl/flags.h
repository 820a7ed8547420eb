// The command line, parsed. Each command reads the flags that main.cc gives it.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace tandem {

struct Flags {
  std::string file;
  std::string job_id;
  std::vector<std::string> overrides;
  std::string report;
  std::string dir;
  bool json = false;

  std::string coordinator = "127.0.0.1:7000";
  bool use_proxy = false;
  bool wait = false;
  bool watch = false;

  int servers = 2;
  std::string device = "AUTO";
  int threads = 0;

  std::string model;
  std::string out;
  bool probabilities = false;
  std::string prompt;
  int length = 200;
  double temperature = 0.8;
  uint64_t seed = 1;

  std::string rate = "100mbit";
  int repeats = 1;
};

}  // namespace tandem
