load("//tools/bazel:rules.bzl", "UNOPTIMISED", "gtest", "merged_library")

package(default_testonly = True)

merged_library(
    name = "sim",
    exclude = ["direct_training"],
    deps = [
        "//common/membership",
        "//kernels/cpu:cpu_device",
        "//server/coordinator/scheduler",
        "//server/relay",
        "//server/shard/dense",
        "//server/shard/table",
        "//worker/sync/dense",
        "//worker/sync/sharded",
        "//worker/sync/table",
        "//worker/train",
        "//worker/transport/peers",
    ],
)

[gtest(
    name = name,
    deps = [
        ":sim",
        "//tests/support:expect",
    ],
) for name in [
    "protocol_test",
    "schedules_test",
]]

merged_library(
    name = "direct_training",
    copts = UNOPTIMISED,
    only = ["direct_training"],
    visibility = ["//tests:__subpackages__"],
    deps = [
        ":sim",
        "//kernels/reference:strict_device",
        "//tests/support:expect",
        "//tests/support:toy_data",
        "//worker/learner",
    ],
)

[gtest(
    name = name,
    deps = [
        ":direct_training",
        "//tests/support:reference_mlp",
    ],
) for name in [
    "allocation_test",
    "peers_test",
    "trainer_test",
]]
