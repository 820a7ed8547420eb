#include "common/net/model_upload.h"

#include <future>

#include "common/base/clock.h"
#include "common/net/rpc.h"
#include "proto/control.grpc.pb.h"

namespace tandem {

absl::Status UploadModel(const std::shared_ptr<grpc::Channel>& channel,
                         const Assignment& assignment, const ChunkSource& source,
                         const std::function<bool()>& cancelled) {
  grpc::ClientContext context;
  std::future<absl::Status> upload = std::async(std::launch::async, [&] {
    StoreModelResponse response;
    const auto writer = Membership::NewStub(channel)->StoreModel(&context, &response);
    ModelPiece piece;
    piece.set_job_id(assignment.job_id());
    piece.set_model_request(assignment.model_request());
    for (int chunk = 0; chunk < assignment.plan().chunks_size(); ++chunk) {
      const absl::Span<const float> values = source(chunk);
      if (values.empty()) continue;
      piece.set_chunk(chunk);
      piece.mutable_values()->assign(reinterpret_cast<const char*>(values.data()),
                                     values.size() * sizeof(float));
      if (!writer->Write(piece)) break;
    }
    writer->WritesDone();
    return FromRpc(writer->Finish());
  });
  while (upload.wait_for(Seconds(0.05)) != std::future_status::ready) {
    if (cancelled()) context.TryCancel();
  }
  return upload.get();
}

}  // namespace tandem
