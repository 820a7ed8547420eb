// Statuses and results as text for people.
#pragma once

#include <string>
#include <vector>

#include "common/base/json.h"
#include "proto/status.pb.h"

namespace tandem {

// As in "accuracy 87.95%, loss 0.3371".
std::string MetricsText(const Metrics& metrics);
// Only the one that a job is judged by.
std::string TestMetric(const Metrics& metrics);

// Quoted if need be. Text that a spreadsheet would run as a formula gets an apostrophe before it.
std::string CsvCell(const std::string& text);

// One line of a running job's figures. With a terminal's `width`, it has a bar and fits.
std::string ProgressLine(const JobStatus& job, int width = 0);
// A few lines on how a job ended.
std::string Outcome(const JobStatus& job);
// Tables of jobs and members. With `details`, also of each job's workers and shards.
std::string StatusText(const ClusterStatus& cluster, bool details);

// Aligned columns, the first row being the heading.
using Rows = std::vector<std::vector<std::string>>;
std::string FormatTable(const Rows& rows);

// How many times fewer bytes the job moved than dense exchange at every step would have.
double TimesFewerBytes(const JobStatus& job);

// Each is one line, whatever its texts hold.
std::string EventLine(const JobEvent& event);
std::string CheckpointText(const JobStatus& job);
std::string ResumptionText(const JobStatus& job);

// A line on who owns the job, and whom it is shared with.
std::string OwnershipText(const JobStatus& job);

}  // namespace tandem
