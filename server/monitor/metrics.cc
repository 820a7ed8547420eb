#include "server/monitor/metrics.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "prometheus/metric_family.h"
#include "prometheus/text_serializer.h"

namespace tandem {
namespace {

using Labels = std::vector<prometheus::ClientMetric::Label>;

Labels With(Labels labels, std::string name, std::string value) {
  labels.push_back({std::move(name), std::move(value)});
  return labels;
}

class MetricSet {
 public:
  // A name that ends in _total is a counter's.
  template <typename Number>
  void Add(const std::string& name, const char* help, const Labels& labels, Number value) {
    prometheus::MetricFamily& family = families_[name];
    family.name = "tandem_" + name;
    family.help = help;
    family.type =
        name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
    prometheus::ClientMetric& metric = family.metric.emplace_back();
    metric.label = labels;
    metric.counter.value = metric.gauge.value = static_cast<double>(value);
  }

  std::string Text() const {
    std::vector<prometheus::MetricFamily> families;
    for (const auto& [name, family] : families_) families.push_back(family);
    return prometheus::TextSerializer().Serialize(families);
  }

 private:
  std::map<std::string, prometheus::MetricFamily> families_;
};

void AddWorker(const WorkerStatus& worker, const Labels& of, MetricSet& metrics) {
  metrics.Add("worker_steps_total", "Steps taken.", of, worker.steps());
  metrics.Add("worker_train_seconds_total", "Time in training.", of, worker.train_seconds());
  metrics.Add("worker_wait_seconds_total", "Time waiting for replies.", of, worker.wait_seconds());
  metrics.Add("worker_coding_seconds_total", "Time encoding and merging.", of,
              worker.coding_seconds());
  metrics.Add("worker_lag_rounds", "Rounds behind the open one.", of, worker.lag_rounds());
  metrics.Add("worker_late_updates_total", "Updates that counted in a later round.", of,
              worker.late_updates());
  metrics.Add("worker_pushed_bytes_total", "Bytes sent.", of, worker.bytes_pushed());
  metrics.Add("worker_pulled_bytes_total", "Bytes received.", of, worker.bytes_pulled());
  for (const auto& [name, value] : worker.logged())
    metrics.Add("worker_logged", "What a guest has logged last.", With(of, "name", name), value);
}

void AddJob(const JobStatus& job, const Labels& of, MetricSet& metrics) {
  metrics.Add("job_state", "1 for the job's state.",
              With(of, "state", JobStatus::State_Name(job.state())), 1);
  metrics.Add("job_rounds_total", "Synchronisation rounds.", of, job.rounds());
  metrics.Add("job_examples_total", "Examples over all workers.", of, job.examples());
  metrics.Add("job_wait_ratio", "The share of the workers' time spent waiting.", of,
              job.wait_fraction());
  metrics.Add("job_train_loss", "The workers' mean training loss.", of, job.train_loss());
  metrics.Add("job_sent_bytes_total", "Bytes pushed and pulled.", of,
              job.bytes_pushed() + job.bytes_pulled());
  metrics.Add("job_dense_bytes_total", "What dense exchange would have moved.", of,
              job.dense_bytes());
  const Metrics& test = job.metrics();
  if (test.has_loss()) metrics.Add("job_test_loss", "Of the global model.", of, test.loss());
  if (test.has_accuracy())
    metrics.Add("job_test_accuracy", "Of the global model.", of, test.accuracy());
  if (test.has_auc()) metrics.Add("job_test_auc", "Of the global model.", of, test.auc());
  if (test.has_recall()) metrics.Add("job_test_recall", "Of the global model.", of, test.recall());
  if (test.has_ndcg()) metrics.Add("job_test_ndcg", "Of the global model.", of, test.ndcg());
  if (job.state() != JobStatus::RUNNING) return;
  for (const WorkerStatus& worker : job.workers())
    AddWorker(worker, With(of, "worker", worker.name()), metrics);
}

void AddExpiry(const Labels& of, double expiry, MetricSet& metrics) {
  if (expiry > 0)
    metrics.Add("member_certificate_expiry_timestamp_seconds", "When its certificate expires.", of,
                expiry);
}

void AddMember(const MemberStatus& member, MetricSet& metrics) {
  const Labels of = {{"member", member.name()},
                     {"role", absl::AsciiStrToLower(MemberStatus::Role_Name(member.role()))}};
  metrics.Add("member_info", "1 for each member that is up.", With(of, "version", member.version()),
              1);
  metrics.Add("member_peak_memory_bytes", "The most memory resident.", of,
              member.peak_memory_bytes());
  AddExpiry(of, member.certificate_expiry(), metrics);
  if (member.memory_limit_bytes() == 0) return;
  metrics.Add("shard_memory_limit_bytes", "Its memory_mb.", of, member.memory_limit_bytes());
  metrics.Add("shard_memory_reserved_bytes", "What jobs may take of it.", of,
              member.memory_reserved_bytes());
}

}  // namespace

std::string MetricsPage(const ClusterStatus& cluster,
                        const std::map<std::string, CheckpointAge>& ages, double expiry) {
  MetricSet metrics;
  metrics.Add("coordinator_epoch", "Rises each time that a coordinator starts.",
              {{"version", cluster.version()}}, cluster.epoch());
  AddExpiry({{"member", "coordinator"}, {"role", "coordinator"}}, expiry, metrics);
  for (const JobStatus& job : cluster.jobs()) {
    // Prometheus keeps the label `job` for itself.
    const Labels of = {{"job_id", job.id()}, {"job_name", job.name()}};
    AddJob(job, of, metrics);
    const auto age = ages.find(job.id());
    if (age == ages.end()) continue;
    metrics.Add("job_checkpoint_age_seconds", "Since its newest checkpoint, or its start.", of,
                age->second.seconds);
    metrics.Add("job_checkpoint_interval_seconds", "Its checkpoint.every_seconds.", of,
                age->second.interval);
  }
  for (const MemberStatus& member : cluster.members()) AddMember(member, metrics);
  return metrics.Text();
}

}  // namespace tandem
