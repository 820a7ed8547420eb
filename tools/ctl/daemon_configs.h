// The text of the config files that `init`, `serve` and `join` write.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

inline constexpr char kServerFile[] = "server.txtpb";
inline constexpr char kWorkerFile[] = "worker.txtpb";
// Workers listen this far above the servers' port.
inline constexpr int kPeerPortOffset = 100;

// Returns them with brackets round an IPv6 address. Each can then go into paths, config files and
// certificates as it is. `flag` is for the error.
absl::StatusOr<std::vector<std::string>> CheckHosts(const char* flag,
                                                    std::vector<std::string> hosts);

// The name in the certificate of a host's server. Its worker's is HolderNameFrom(host).
std::string ServerHolderName(const std::string& host);

// The fields `listen` and `advertise`, or nothing if there is no `host`.
std::string Listening(const std::string& host, int port);
// With no `coordinator` the server is the coordinator.
std::string ServerText(const std::string& name, const std::string& host, int port,
                       const std::string& coordinator);
// With no `name` one file serves for many workers.
std::string WorkerText(const std::string& name, const std::string& coordinator);
// Also makes the worker's `data_root`.
absl::Status WriteWorker(const Path& folder, const std::string& config);

}  // namespace tandem
