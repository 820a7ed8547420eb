#include "tools/ctl/job_changes.h"

#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {
namespace {

// Without the settings that say where and for how long it runs.
Job TrainingOf(Job job) {
  job.clear_name();
  job.clear_share_with();
  job.clear_stop();
  job.clear_eval();
  job.clear_checkpoint();
  job.clear_plan();
  job.clear_precision();
  job.clear_recompute();
  // With partitioned data the workers are also the parts.
  if (!job.data().partitioned()) job.clear_workers();
  job.clear_min_workers();
  job.clear_max_workers();
  return job;
}

std::vector<std::string> Differences(const Job& earlier, const Job& job) {
  std::string report;
  {
    google::protobuf::util::MessageDifferencer differencer;
    differencer.ReportDifferencesToString(&report);
    differencer.Compare(earlier, job);
  }
  std::vector<std::string> lines;
  for (const std::string_view line : absl::StrSplit(report, '\n', absl::SkipEmpty()))
    lines.emplace_back(absl::StripPrefix(line, "modified: "));
  return lines;
}

}  // namespace

bool Continues(Job earlier, Job job) {
  // Not every checkpoint can show that these files have changed.
  if (job.data().partitioned() || !job.init().empty()) return false;
  // Where its checkpoints go is no part of what a job computes.
  earlier.clear_checkpoint();
  job.clear_checkpoint();
  if (Differences(earlier, job).empty()) return true;
  const bool longer =
      (job.stop().steps() > earlier.stop().steps() && earlier.stop().has_steps()) ||
      (job.stop().epochs() > earlier.stop().epochs() && earlier.stop().has_epochs()) ||
      (job.stop().seconds() > earlier.stop().seconds() && earlier.stop().has_seconds());
  return longer && Differences(TrainingOf(earlier), TrainingOf(job)).empty();
}

std::vector<std::string> ChangesToTraining(const Job& earlier, const Job& job) {
  const auto compared = [&](const Job& whole) {
    Job part = TrainingOf(whole);
    // A cosine ends where the job does, so another length is another schedule.
    if (whole.optimizer().has_cosine()) {
      *part.mutable_stop() = whole.stop();
      part.mutable_stop()->clear_target();
      part.mutable_stop()->clear_seconds();
    }
    // The files may move, since the coordinator compares what they hold.
    DataConfig& data = *part.mutable_data();
    if (data.has_train()) data.set_train("");
    if (data.has_test()) data.set_test("");
    data.clear_tokenizer();
    data.clear_train_labels();
    data.clear_test_labels();
    data.clear_memory_mb();
    // Likewise what the earlier job left to be found out may now be stated.
    if (!earlier.data().has_label()) data.clear_label();
    if (!earlier.data().has_token_bits()) data.clear_token_bits();
    if (part.has_init()) part.set_init("");
    part.mutable_table()->clear_memory_mb();
    part.mutable_table()->clear_when_full();
    return part;
  };
  return Differences(compared(earlier), compared(job));
}

}  // namespace tandem
