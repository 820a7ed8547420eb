load("//tools/bazel:rules.bzl", "UNOPTIMISED", "gtest", "library", "unit")

unit(
    name = "simulation",
    testonly = True,
    deps = [
        "//common/sync:owner",
        "//common/sync:participant",
        "//kernels/cpu:cpu_device",
    ],
)

gtest(
    name = "protocol_test",
    deps = [
        ":simulation",
        "//tests/support:expect",
    ],
)

library(
    name = "schedule",
    testonly = True,
    srcs = [
        "fake_lookups.h",
        "fake_member.cc",
        "fake_member.h",
        "fake_peer.h",
        "fake_pieces.h",
        "fake_relay.cc",
        "fake_shard.cc",
        "fake_worker.cc",
        "schedule.cc",
    ],
    hdrs = ["schedule.h"],
    deps = [
        "//common/net:share_pieces",
        "//common/sync:chunk_relay",
        "//common/sync:collectives",
        "//common/sync:gateway",
        "//common/sync:owner",
        "//common/sync:participant",
        "//common/sync:peer",
        "//common/table:row_relay",
        "//common/table:table_client",
        "//common/table:table_owner",
        "//kernels/cpu:cpu_device",
        "//server/coordinator:scheduler",
    ],
)

gtest(
    name = "schedules_test",
    deps = [
        ":schedule",
        "//tests/support:expect",
    ],
)

LEARNER = [
    "//kernels/cpu:cpu_device",
    "//tests/support:expect",
    "//tests/support:toy_data",
    "//worker:learner",
    "//worker/data:load_data",
]

unit(
    name = "direct_training",
    testonly = True,
    copts = UNOPTIMISED,
    visibility = ["//tests:__subpackages__"],
    deps = LEARNER + [
        "//common/sync:owner",
        "//worker:trainer",
    ],
)

gtest(
    name = "trainer_test",
    deps = [
        ":direct_training",
        "//common/table:local_rows",
        "//kernels/reference:strict_device",
        "//tests/support:reference_mlp",
    ],
)

gtest(
    name = "allocation_test",
    deps = LEARNER,
)

gtest(
    name = "peers_test",
    deps = LEARNER + [
        "//common/net:listener",
        "//kernels/reference:strict_device",
        "//worker:trainer",
        "//worker/client:peer_streams",
    ],
)
