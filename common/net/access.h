// How a process reaches the rest of its cluster.
#pragma once

#include <string>

namespace tandem {

struct Access {
  // Of a daemon's or a guest's config.
  template <typename Config>
  static Access Of(const Config& config) {
    return {config.use_proxy(), config.credentials()};
  }

  bool use_proxy = false;
  // The folder of its credentials. With none there is no TLS.
  std::string credentials;
};

}  // namespace tandem
