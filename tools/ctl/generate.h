// Text from a GPT, a token at a time.
#pragma once

#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "tools/ctl/flags.h"
#include "tools/ctl/stored_model.h"

namespace tandem {

// Writes the prompt and what follows it. A model of token ids reads and writes them as numbers.
absl::Status Generate(const StoredModel& model, const Flags& flags,
                      absl::FunctionRef<absl::Status(std::string_view)> write);

}  // namespace tandem
