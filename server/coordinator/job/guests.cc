#include "server/coordinator/job/guests.h"

#include <algorithm>
#include <tuple>

#include "common/placement/plan.h"
#include "google/protobuf/util/message_differencer.h"

namespace tandem {

bool MayServe(const MemberStatus& member, const std::string& job_id, const Job& job) {
  if (!HasGuests(job)) return !member.has_guest();
  return member.role() != MemberStatus::WORKER || member.guest().job_id() == job_id;
}

void OrderGuests(Entries& guests) {
  std::ranges::stable_sort(guests, {}, [](const MemberRegistry::Entry* entry) {
    const MemberStatus::Guest& guest = entry->member.guest();
    return std::tuple(!guest.has_rank(), guest.rank(), entry->steady_since);
  });
}

void FollowFirstGuest(const std::vector<TaskReport>& reports, bool from_checkpoint, Plan& plan) {
  const TaskReport::Findings& first = reports[0].findings();
  plan.set_constants_hash(first.data_digest());
  for (int rank = 0; rank < plan.workers_size(); ++rank) {
    const TaskReport::Findings& own = reports[rank].findings();
    Plan::Worker& worker = *plan.mutable_workers(rank);
    worker.set_lacks_constants(own.data_digest() != first.data_digest());
    if (worker.lacks_constants() ||
        (!from_checkpoint && own.weights_hash() != first.weights_hash()))
      worker.set_standing(Plan::Worker::JOINER);
  }
}

std::string DifferingSetting(Job a, Job b) {
  // A job whose table was full goes on with more room.
  for (Job* each : {&a, &b}) {
    each->mutable_table()->clear_memory_mb();
    each->mutable_table()->clear_when_full();
  }
  for (const char* name : {"model", "sync", "push", "pull", "plan", "table", "optimizer"}) {
    const google::protobuf::FieldDescriptor* field = Job::descriptor()->FindFieldByName(name);
    if (!google::protobuf::util::MessageDifferencer::Equals(
            Job::GetReflection()->GetMessage(a, field), Job::GetReflection()->GetMessage(b, field)))
      return name;
  }
  return "";
}

}  // namespace tandem
