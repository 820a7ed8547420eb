// The command line, parsed. Each command reads the flags that command_line.cc gives it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "common/net/access.h"

namespace tandem {

// What a benchmark's workers run under. The `last` ones are for the last worker alone.
struct Conditions {
  std::string rate;
  double delay_ms = 0;
  std::string last_rate;
  double last_delay_ms = 0;
  int last_slowdown = 1;
  // The last worker is frozen for this long, and then runs for as long, by turns.
  double last_freeze_seconds = 0;
  // If not 0, the most that each host's kernel buffers for a connection.
  int tcp_buffer_bytes = 0;
  // If not 0, the workers are dealt to that many racks, and `rate` is that of each rack's uplink.
  int racks = 0;
};

struct CollectiveFlags {
  int hosts = 4;
  // If not 0, the hosts are also wired as a BCube.
  int levels = 0;
  int64_t values = 2'500'000;
  std::vector<std::string> plans;
  std::vector<std::string> codecs = {"raw"};
  int repeats = 3;
  std::string tcp;
  std::string beside;
};

struct ShardFlags {
  std::vector<int> senders = {2, 8, 64};
  std::vector<int64_t> values = {10'000'000, 30'000'000, 100'000'000};
  int repeats = 5;
};

struct LaunchFlags {
  int workers = 0;
  int servers = 1;
  int restarts = 3;
  // If empty, it starts a cluster here.
  std::string coordinator;
  std::string python = "python3";
  std::vector<std::string> gpus;
  // Where the script's job may keep its checkpoints, besides the current folder.
  std::vector<std::string> roots;
  // The script and its arguments.
  std::vector<std::string> command;
};

struct CredentialFlags {
  std::vector<std::string> hosts;
  std::string cluster = "cluster";
  int servers = 1;
  int port = 7000;
  bool peers = false;
  std::string role;
  double days = 365;
  bool renews = false;
  // A holder's; and for `share`, several.
  std::string name;
  std::vector<std::string> names;
  bool remove = false;
  bool unseen = false;
  // Of a token that is to be made.
  double minutes = 30;
  std::string address;
  int workers = 1;
  // Of one that is to be spent.
  std::string token;
  bool start = true;
};

struct Flags {
  std::string file;
  std::string job_id;
  std::vector<std::string> overrides;
  std::string report;
  std::string dir;
  bool json = false;

  // If empty, see FindCoordinator.
  std::string coordinator;
  Access access;
  bool upload = false;
  bool wait = false;
  bool watch = false;
  double patience = 600;
  // The longest wait for a checkpoint. If absent, it is awaited while it makes progress.
  std::optional<double> save_seconds;
  bool accept_changes = false;

  int servers = 2;
  int sites = 1;
  std::string device = "AUTO";
  int threads = 0;

  std::string model;
  std::string out;
  bool probabilities = false;
  // How many of the best classes or items; 0 if it was not given.
  int top = 0;
  std::vector<std::string> keep;
  // The clicks to leave out of a ranking. If absent, the model's training data; if empty, none.
  std::optional<std::string> seen;
  std::string base;
  std::string prompt;
  bool chat = false;
  int length = 200;
  double temperature = 0.8;
  uint64_t seed = 1;

  Conditions conditions;
  CollectiveFlags collective;
  ShardFlags shard;
  LaunchFlags launch;
  CredentialFlags credentials;
  std::vector<std::string> variants;
  bool references = true;
  bool loopback = true;
  std::string plot;
  std::string workers_plot;
  std::vector<int> worker_counts;
  int repeats = 1;
  int faults = 50;
  int jobs = 200;
  std::vector<int64_t> table_rows = {5'000'000, 50'000'000};
  int64_t rows = 1'000'000;
  int64_t keys = 1'000'000;
  double zipf = 1.2;
};

}  // namespace tandem
