// `tandem trace`: a job's latest spans in Chrome's trace format.

#include <algorithm>
#include <cmath>
#include <iostream>

#include "absl/strings/ascii.h"
#include "common/base/status.h"
#include "nlohmann/json.hpp"
#include "tools/ctl/client.h"
#include "tools/ctl/commands.h"

namespace tandem {
namespace {

using nlohmann::json;

// Each worker is a process, with a lane for its own thread and one for its link.
void AddWorker(const WorkerTrace& worker, int pid, double origin, json& events) {
  const auto name = [&](const char* what, int lane, const std::string& text) {
    events.push_back(
        {{"ph", "M"}, {"name", what}, {"pid", pid}, {"tid", lane}, {"args", {{"name", text}}}});
  };
  name("process_name", 0, worker.name());
  name("thread_name", 0, "worker");
  name("thread_name", 1, "link");
  for (const Span& span : worker.spans()) {
    events.push_back({{"ph", "X"},
                      {"name", absl::AsciiStrToLower(Span::Kind_Name(span.kind()))},
                      {"pid", pid},
                      {"tid", span.kind() == Span::SEND ? 1 : 0},
                      {"ts", std::ceil(1e6 * (span.start() - origin))},
                      // Rounded inwards, since a viewer drops spans that overlap in a lane.
                      {"dur", std::max(std::floor(1e6 * span.seconds()) - 2, 0.0)},
                      {"args", {{"round", span.round()}}}});
  }
}

}  // namespace

absl::Status WriteTrace(const Flags& flags) {
  ASSIGN_OR_RETURN(const Client client, Client::Connect(flags.coordinator, flags.access));
  ASSIGN_OR_RETURN(const JobTrace trace, client.Trace(flags.job_id));
  double origin = INFINITY;
  for (const WorkerTrace& worker : trace.workers()) {
    for (const Span& span : worker.spans()) origin = std::min(origin, span.start());
  }
  if (std::isinf(origin)) {
    return Invalid("job ", flags.job_id,
                   " has no trace; there is one while a job trains, and of the "
                   "last 20 that have finished under this coordinator");
  }
  json events = json::array();
  for (int i = 0; i < trace.workers_size(); ++i) AddWorker(trace.workers(i), i + 1, origin, events);
  RETURN_IF_ERROR(WriteFile(flags.out, json{{"traceEvents", events}}.dump() + "\n"));
  std::cout << flags.out << "\n";
  return absl::OkStatus();
}

}  // namespace tandem
