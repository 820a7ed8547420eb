// The coordinator's gRPC services. They only translate; `coordinator` must outlive them.
#pragma once

#include <memory>

#include "grpcpp/impl/service_type.h"
#include "server/coordinator/coordinator.h"

namespace tandem {

std::unique_ptr<grpc::Service> NewCoordinatorService(JobCoordinator* coordinator);
std::unique_ptr<grpc::Service> NewMembershipService(JobCoordinator* coordinator);
std::unique_ptr<grpc::Service> NewEnrolmentService(JobCoordinator* coordinator);
std::unique_ptr<grpc::Service> NewUploadsService(JobCoordinator* coordinator);

}  // namespace tandem
