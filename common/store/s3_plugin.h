// What libtandem_s3.so exports. The library comes from the same build as the programs, and shares
// their Abseil and their C++ runtime.
#pragma once

#include <memory>
#include <string>

#include "common/store/s3_store.h"

namespace tandem {

struct S3Plugin {
  // `prefix` is empty, or ends in "/".
  std::unique_ptr<Store> (*open)(const std::string& bucket, const std::string& prefix,
                                 const S3Options& options);
};

inline constexpr char kS3PluginFile[] = "libtandem_s3.so";
inline constexpr char kS3PluginSymbol[] = "tandem_s3_plugin";

}  // namespace tandem
