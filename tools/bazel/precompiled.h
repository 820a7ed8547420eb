// The library headers and the generated ones that most files include, parsed once for all of them.
// A file still includes what it uses: clang-tidy compiles each one without this header.
#pragma once

// clang-format off
#include "tools/bazel/sanitizer_abi.h"
// clang-format on

#include <algorithm>
#include <array>
#include <atomic>
#include <cmath>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <filesystem>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <mutex>
#include <numeric>
#include <optional>
#include <random>
#include <ranges>
#include <set>
#include <string>
#include <thread>
#include <variant>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/strings/cord.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "google/protobuf/text_format.h"
#include "proto/control.pb.h"
#include "proto/daemon.pb.h"
#include "proto/data.pb.h"
#include "proto/record.pb.h"
#include "spdlog/spdlog.h"

// Only what links GoogleTest has this macro.
#ifdef GTEST_HAS_PTHREAD
#include "gmock/gmock.h"
#endif
