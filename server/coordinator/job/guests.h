// The rules for jobs whose workers are guests: programs that bring their own model.
#pragma once

#include <string>
#include <vector>

#include "proto/control.pb.h"
#include "server/coordinator/cluster/wiring.h"

namespace tandem {

// A guest serves only its own job, which no other worker does.
bool MayServe(const MemberStatus& member, const std::string& job_id, const Job& job);

// By rank, and then by how long they have been there.
void OrderGuests(Entries& guests);

// Makes a joiner of each worker that cannot start as the first one does. `reports` are by rank.
void FollowFirstGuest(const std::vector<TaskReport>& reports, bool from_checkpoint, Plan& plan);

// The first setting that all of a job's guests must share and these do not; empty if there is none.
std::string DifferingSetting(Job a, Job b);

}  // namespace tandem
