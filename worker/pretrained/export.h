// From the model file that a coordinator stores to a folder that others load.
#pragma once

#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "common/base/file.h"

namespace tandem {

// From a job's `init` or tokenizer to a place on this machine, or a name on the hub. The weights
// are needed only `with_weights`.
using FetchModelFiles =
    absl::FunctionRef<absl::StatusOr<std::string>(const std::string& name, bool with_weights)>;

// Takes the file `stored`, and returns the model.safetensors that it makes in `folder`.
//
// A guest's model is written as its ModelConfig.Export says. A model of the Llama family also gets
// its config.json and its tokenizer's files. With LoRA, model.safetensors has the adapters merged
// in, and the folder adapter/ has them as PEFT saves them. What was not trained comes from where
// the job had it, or from `base` if that is not empty.
absl::StatusOr<Path> PublishModel(const Path& stored, const Path& folder, const std::string& base,
                                  FetchModelFiles fetch);

}  // namespace tandem
