// The commands of `tandem`. Each prints its results, and returns its error for main to print.
#pragma once

#include "absl/status/status.h"
#include "tools/ctl/flags.h"

namespace tandem {

absl::Status RunJobHere(const Flags& flags);
absl::Status LaunchScript(const Flags& flags);
absl::Status CheckFile(const Flags& flags);
absl::Status ShowDevices(const Flags& flags);

absl::Status ServeCluster(const Flags& flags);
absl::Status InviteHolder(const Flags& flags);
absl::Status JoinCluster(const Flags& flags);
absl::Status RevokeHolder(const Flags& flags);
absl::Status ShareJob(const Flags& flags);
absl::Status InitCluster(const Flags& flags);
absl::Status IssueCredentials(const Flags& flags);
absl::Status ExamineCluster(const Flags& flags);
absl::Status PingServer(const Flags& flags);

absl::Status InspectData(const Flags& flags);
absl::Status EvaluateModel(const Flags& flags);
absl::Status PredictWithModel(const Flags& flags);

absl::Status SubmitJob(const Flags& flags);
absl::Status ResumeJob(const Flags& flags);
absl::Status ShowLogs(const Flags& flags);
absl::Status ShowStatus(const Flags& flags);
absl::Status CancelJob(const Flags& flags);
absl::Status TokenizeFile(const Flags& flags);
absl::Status ExportModel(const Flags& flags);
absl::Status WriteTrace(const Flags& flags);

}  // namespace tandem
