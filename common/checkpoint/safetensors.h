// The safetensors format: a length, a JSON header, then the tensors back to back. The flat buffer
// of parameters is already that last part.
#pragma once

#include <string>

#include "proto/plan.pb.h"

namespace tandem {

// The bytes that go before the parameters.
std::string SafetensorsHeader(const Layout& layout);

}  // namespace tandem
