// Measures this member's link to another, for `tandem doctor`.
#pragma once

#include "common/net/access.h"
#include "proto/status.pb.h"

namespace tandem {

// It takes about a second, or 3 s for each address that does not answer.
LinkReport ProbeLink(const MemberStatus& peer, const Access& access);

}  // namespace tandem
