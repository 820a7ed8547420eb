#include "tools/ctl/render.h"

#include <algorithm>
#include <cmath>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_replace.h"
#include "absl/time/time.h"

namespace tandem {
namespace {

using absl::StrCat;
using absl::StrFormat;

std::string Printable(std::string text) {
  std::ranges::replace_if(text, absl::ascii_iscntrl, ' ');
  return text;
}

std::string Bytes(int64_t bytes) {
  const auto count = static_cast<double>(bytes);
  if (count < 1e6) return StrFormat("%.1f kB", count / 1e3);
  return count < 1e9 ? StrFormat("%.1f MB", count / 1e6) : StrFormat("%.2f GB", count / 1e9);
}

std::string Clock(double seconds) {
  const auto whole = static_cast<int64_t>(std::min(std::ceil(seconds), 1e12));
  return whole < 3600 ? StrFormat("%d:%02d", whole / 60, whole % 60)
                      : StrFormat("%d:%02d:%02d", whole / 3600, whole / 60 % 60, whole % 60);
}

std::string Date(double unix_seconds) {
  return absl::FormatTime("%Y-%m-%d %H:%M:%E1S", absl::UnixEpoch() + absl::Seconds(unix_seconds),
                          absl::LocalTimeZone());
}

std::string Percent(double share, int digits = 1) {
  return StrFormat("%.*f%%", digits, 100 * share);
}

std::string Replica(const std::string& hash, int64_t round) {
  return hash.empty() ? "-" : StrCat(hash, " @", round);
}

double Done(const JobStatus& job) {
  if (job.total_examples() > 0) {
    return static_cast<double>(job.examples()) / static_cast<double>(job.total_examples());
  }
  return job.seconds_left() > 0 ? job.train_seconds() / (job.train_seconds() + job.seconds_left())
                                : 0;
}

bool SavesBytes(const JobStatus& job) {
  return job.bytes_pushed() > 0 && TimesFewerBytes(job) >= 2;
}

std::string Tunings(const JobStatus& job) {
  Rows rows = {{"AUTOMATIC", "PERIOD", "DENSITY", "STEP", "CODING", "DELAY", "RATE", "WHY"}};
  const auto milliseconds = [](double seconds) { return StrFormat("%.1f ms", 1e3 * seconds); };
  for (const WorkerStatus& worker : job.workers()) {
    if (!worker.has_tuning()) continue;
    const Tuning& tuning = worker.tuning();
    rows.push_back({worker.name(), tuning.has_period() ? StrCat(tuning.period()) : "-",
                    tuning.has_density() ? Percent(tuning.density()) : "-",
                    milliseconds(tuning.step_seconds()), milliseconds(tuning.coding_seconds()),
                    milliseconds(tuning.delay_seconds()),
                    StrFormat("%.0f Mbit/s", 8e-6 * tuning.bytes_per_second()), tuning.reason()});
  }
  return rows.size() > 1 ? "\n" + FormatTable(rows) : "";
}

std::string Logged(const JobStatus& job) {
  Rows rows = {{"LOGGED BY", "NAME", "VALUE"}};
  for (const WorkerStatus& worker : job.workers()) {
    for (const auto& [name, value] :
         std::map<std::string, double>(worker.logged().begin(), worker.logged().end()))
      rows.push_back({worker.name(), name, StrCat(value)});
  }
  return rows.size() > 1 ? "\n" + FormatTable(rows) : "";
}

std::string Tables(const JobStatus& job) {
  Rows rows = {{"TABLE ON", "ROWS", "RANGES", "BACKUPS", "MEMORY", "EVICTED", "REFUSED", "TICKS",
                "HOT KEYS"}};
  for (const ShardStatus& shard : job.shards()) {
    if (!shard.has_table()) continue;
    const TableStatus& table = shard.table();
    rows.push_back(
        {shard.name(), StrCat(table.rows()), StrCat(table.ranges()),
         StrCat(table.backup_ranges(), table.incoming_ranges() > 0
                                           ? StrCat(", and ", table.incoming_ranges(), " coming")
                                           : ""),
         Bytes(table.bytes()), StrCat(table.evicted()), StrCat(table.refused()),
         StrCat(table.ticks()), StrCat(table.hot_keys())});
  }
  return rows.size() > 1 ? "\n" + FormatTable(rows) : "";
}

std::string Relays(const JobStatus& job) {
  Rows rows = {{"RELAY", "SITE", "CHUNKS", "ROW UPDATES", "ROW PULLS", "OVERFLOWS"}};
  const auto flow = [](const RelayStatus::Flow& counts) {
    return StrCat(counts.taken(), " -> ", counts.passed());
  };
  for (const RelayStatus& relay : job.relays())
    rows.push_back({relay.name(), relay.site(), flow(relay.chunks()), flow(relay.updates()),
                    flow(relay.pulls()), StrCat(relay.overflows())});
  return rows.size() > 1 ? "\n" + FormatTable(rows) : "";
}

std::string Speed(const JobStatus& job) {
  return job.has_tokens_per_second() ? StrFormat("%.0f tokens/s", job.tokens_per_second())
                                     : StrFormat("%.0f ex/s", job.examples_per_second());
}

std::string Details(const JobStatus& job) {
  Rows workers = {{"WORKER", "STEPS", "SHARE", "ROUNDS", "LAG", "LATE", "EXAMPLES/S", "WAITED",
                   "PUSHED", "PULLED", "STATE", "REPLICA @ROUND", "WAITING FOR"}};
  for (const WorkerStatus& worker : job.workers()) {
    workers.push_back(
        {worker.name(), StrCat(worker.steps()), StrFormat("%.0f%%", 100 * worker.share()),
         StrCat(worker.rounds()), StrCat(worker.lag_rounds()), StrCat(worker.late_updates()),
         StrFormat("%.0f", worker.examples_per_second()),
         StrFormat("%.2f s", worker.wait_seconds()), Bytes(worker.bytes_pushed()),
         Bytes(worker.bytes_pulled()), Bytes(worker.state_bytes()),
         Replica(worker.replica_hash(), worker.replica_round()), worker.waiting_for()});
  }
  Rows shards = {{"SHARD", "PARAMETERS", "ROUNDS", "PART'S HASH @ROUND", "WAITING FOR"}};
  for (const ShardStatus& shard : job.shards()) {
    shards.push_back({shard.name(), StrCat(shard.parameters()), StrCat(shard.rounds()),
                      Replica(shard.replica_hash(), shard.replica_round()), shard.waiting_for()});
  }
  return job.workers().empty() ? ""
                               : StrCat("\n", FormatTable(workers), Tunings(job), Logged(job),
                                        shards.size() > 1 ? "\n" + FormatTable(shards) : "",
                                        Tables(job), Relays(job));
}

// The loss is 0 until a worker has pushed, also in a resumed job.
std::string TrainLoss(const JobStatus& job) {
  return job.train_loss() != 0 ? StrFormat("%.3f", job.train_loss()) : "-";
}

}  // namespace

std::string TestMetric(const Metrics& metrics) {
  if (metrics.has_rmse()) return StrFormat("RMSE %.4g", metrics.rmse());
  if (metrics.has_recall()) return StrFormat("recall@%d %.4f", metrics.top(), metrics.recall());
  if (metrics.has_auc()) return StrFormat("AUC %.4f", metrics.auc());
  return metrics.has_accuracy() ? Percent(metrics.accuracy(), 2) : "-";
}

std::string MetricsText(const Metrics& metrics) {
  if (metrics.has_rmse()) return TestMetric(metrics);
  if (metrics.has_recall()) {
    return StrFormat("%s, NDCG@%d %.4f, loss %.4f", TestMetric(metrics), metrics.top(),
                     metrics.ndcg(), metrics.loss());
  }
  return StrFormat(
      "%saccuracy %s, loss %.4f%s", metrics.has_auc() ? TestMetric(metrics) + ", " : "",
      Percent(metrics.accuracy(), 2), metrics.loss(),
      metrics.has_perplexity() ? StrFormat(", perplexity %.3f", metrics.perplexity()) : "");
}

std::string CsvCell(const std::string& text) {
  double number = 0;
  const bool formula = text.find_first_of("=+-@\t\r") == 0 &&
                       !(absl::SimpleAtod(text, &number) && std::isfinite(number));
  std::string cell = formula ? "'" + text : text;
  if (cell.find_first_of(",\"\r\n") == std::string::npos) return cell;
  return StrCat("\"", absl::StrReplaceAll(cell, {{"\"", "\"\""}}), "\"");
}

double TimesFewerBytes(const JobStatus& job) {
  return job.dense_bytes() /
         static_cast<double>(std::max<int64_t>(job.bytes_pushed() + job.bytes_pulled(), 1));
}

std::string ProgressLine(const JobStatus& job, int width) {
  std::string line;
  if (!job.waiting_for().empty() || job.examples() == 0) {
    line = "waiting for " + (job.waiting_for().empty() ? "the first round" : job.waiting_for());
  } else {
    line =
        StrFormat("loss %s  test %s  %s%s%s", TrainLoss(job), TestMetric(job.metrics()), Speed(job),
                  SavesBytes(job) ? StrFormat("  %.0fx fewer bytes", TimesFewerBytes(job)) : "",
                  job.has_seconds_left() ? StrCat("  ", Clock(job.seconds_left()), " left") : "");
    const int bar = std::clamp(width - 9 - static_cast<int>(line.size()), 0, 30);
    const int filled = static_cast<int>(std::min(Done(job), 1.0) * bar);
    line = width == 0 ? StrFormat("step %.0f  %s", job.steps(), line)
                      : StrFormat("%3.0f%% [%s%s] %s", 100 * Done(job), std::string(filled, '#'),
                                  std::string(bar - filled, '.'), line);
  }
  // A line that wraps cannot be drawn over.
  return width == 0 ? line : line.substr(0, width - 1);
}

std::string EventLine(const JobEvent& event) {
  return StrCat(Date(event.time()), "  ", Printable(event.text()), "\n");
}

std::string CheckpointText(const JobStatus& job) {
  if (!job.has_checkpoint_round()) return "It has no checkpoint.\n";
  return StrCat("Its newest checkpoint is of round ", job.checkpoint_round(), ", from ",
                Date(job.checkpoint_time()), ".\n");
}

std::string ResumptionText(const JobStatus& job) {
  return StrCat("Resuming job ", job.id(), ". ", CheckpointText(job));
}

std::string Outcome(const JobStatus& job) {
  std::string text = StrFormat("Job %s (%s) %s after %.0f steps a worker, in %.1f s of training.\n",
                               job.id(), job.name(),
                               job.state() == JobStatus::CANCELLED
                                   ? "was cancelled"
                                   : absl::AsciiStrToLower(JobStatus::State_Name(job.state())),
                               job.steps(), job.train_seconds());
  if (job.state() != JobStatus::SUCCEEDED) return text + CheckpointText(job);
  if (job.metrics().has_loss())
    absl::StrAppendFormat(&text, "Test %s%s.\n", MetricsText(job.metrics()),
                          !job.has_target_reached() ? ""
                          : job.target_reached()    ? ": the target was reached"
                                                    : ": the target was not reached");
  absl::StrAppendFormat(
      &text, "%d rounds moved %s%s; workers waited %s.\n", job.rounds(),
      Bytes(job.bytes_pushed() + job.bytes_pulled()),
      !SavesBytes(job) ? ""
                       : StrFormat(", %.0f times fewer than dense exchange", TimesFewerBytes(job)),
      Percent(job.wait_fraction()));
  if (job.checkpoint_bytes() > 0)
    absl::StrAppend(&text, "Checkpoints took ", Bytes(job.checkpoint_bytes()), " more.\n");
  if (job.table_rows() > 0) absl::StrAppend(&text, "The table has ", job.table_rows(), " rows.\n");
  return text;
}

std::string OwnershipText(const JobStatus& job) {
  return Printable(StrCat(job.owner().empty() ? "It has no owner" : "Its owner is " + job.owner(),
                          job.shared_with().empty() ? "" : ", and it is shared with ",
                          absl::StrJoin(job.shared_with(), ", "))) +
         ".\n";
}

std::string StatusText(const ClusterStatus& cluster, bool details) {
  Rows jobs = {{"JOB", "NAME", "STATE", "STEPS", "ROUNDS", "LOSS", "TEST", "SPEED", "NOTE"}};
  std::string detail;
  for (const JobStatus& job : cluster.jobs()) {
    jobs.push_back({job.id(), job.name(), JobStatus::State_Name(job.state()),
                    StrFormat("%.0f", job.steps()), StrCat(job.rounds()), TrainLoss(job),
                    TestMetric(job.metrics()), Speed(job),
                    !job.waiting_for().empty() ? "waiting for " + job.waiting_for()
                    : job.error().empty()      ? job.warning()
                                               : job.error()});
    if (!job.bottleneck().empty() && job.waiting_for().empty())
      absl::StrAppend(&detail, details ? "" : job.id() + ": ", Printable(job.bottleneck()), "\n");
    if (details && !job.warning().empty())
      absl::StrAppend(&detail, "Warning: ", job.warning(), "\n");
    if (details && !job.plan().empty()) absl::StrAppend(&detail, "Its plan is ", job.plan(), ".\n");
    if (details && !job.owner().empty()) absl::StrAppend(&detail, OwnershipText(job));
    if (details) absl::StrAppend(&detail, CheckpointText(job), Details(job));
  }
  Rows members = {{"MEMBER", "ROLE", "JOBS", "PEAK MEMORY", "DEVICE OR ADDRESSES"}};
  for (const MemberStatus& member : cluster.members()) {
    const bool is_named_apart = !member.holder().empty() && member.holder() != member.name();
    members.push_back(
        {member.name(), MemberStatus::Role_Name(member.role()),
         member.jobs().empty() ? "-" : absl::StrJoin(member.jobs(), ","),
         Bytes(member.peak_memory_bytes()),
         StrCat(member.device(), member.device().empty() || member.addresses().empty() ? "" : ", ",
                absl::StrJoin(member.addresses(), ", "), member.links().empty() ? "" : ", links ",
                absl::StrJoin(member.links(), ", "), member.site().empty() ? "" : ", at site ",
                member.site(), is_named_apart ? ", as " + member.holder() : "")});
  }
  return StrCat(
      jobs.size() > 1 ? FormatTable(jobs) : "No jobs.\n", detail, "\n",
      members.size() > 1 ? FormatTable(members) : "No members.\n",
      cluster.page().empty() ? "" : "\nThe coordinator's page is " + cluster.page() + "\n");
}

std::string FormatTable(const Rows& rows) {
  // In UTF-8, every byte but a continuation starts a character.
  const auto length = [](const std::string& cell) {
    return std::ranges::count_if(cell, [](char byte) { return (byte & 0xc0) != 0x80; });
  };
  std::vector<int64_t> widths(rows[0].size());
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) widths[i] = std::max(widths[i], length(row[i]));
  }
  std::string text;
  for (const auto& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) {
      absl::StrAppend(&line, Printable(row[i]), std::string(widths[i] - length(row[i]) + 2, ' '));
    }
    absl::StrAppend(&text, absl::StripTrailingAsciiWhitespace(line), "\n");
  }
  return text;
}

}  // namespace tandem
