load("//tools/bazel:rules.bzl", "UNOPTIMISED", "gtest", "library", "unit")

unit(
    name = "simulation",
    testonly = True,
    deps = [
        "//common/aggregate:sync_server",
        "//kernels/cpu:cpu_device",
        "//worker/sync/dense:sync_client",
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
        "//common/aggregate:sync_server",
        "//common/membership:share_pieces",
        "//kernels/cpu:cpu_device",
        "//server/coordinator/cluster:scheduler",
        "//server/relay:chunk_relay",
        "//server/relay:row_relay",
        "//server/shard/dense:relay_demux",
        "//server/shard/table:table_server",
        "//worker/sync/dense:sync_client",
        "//worker/sync/sharded:collectives",
        "//worker/sync/table:table_client",
        "//worker/transport/peers:peer",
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
    "//worker/train:learner",
    "//worker/data:load_data",
]

unit(
    name = "direct_training",
    testonly = True,
    copts = UNOPTIMISED,
    visibility = ["//tests:__subpackages__"],
    deps = LEARNER + [
        "//common/aggregate:sync_server",
        "//worker/train:trainer",
    ],
)

gtest(
    name = "trainer_test",
    deps = [
        ":direct_training",
        "//kernels/reference:strict_device",
        "//tests/support:reference_mlp",
        "//worker/sync/table:local_rows",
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
        "//worker/train:trainer",
        "//worker/transport/peers:peer_streams",
    ],
)
