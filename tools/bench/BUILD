load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:top"])

unit(
    name = "delay_line",
    deps = [
        "//common/base:clock",
        "//common/base:status",
    ],
)

unit(name = "plot")

unit(
    name = "op_traffic",
    deps = ["//kernels/ops"],
)

unit(
    name = "measured_run",
    deps = [
        ":network",
        "//proto:status",
        "//tools/ctl:local_job",
    ],
)

unit(
    name = "network",
    deps = [
        ":delay_line",
        "//common/base:random",
        "//tools/ctl:local_cluster",
    ],
)

unit(
    name = "lone_worker",
    deps = [
        "//common/table:local_rows",
        "//tools/ctl:local_job",
        "//worker:learner",
    ],
)

library(
    name = "benchmarks",
    srcs = [
        "chaos.cc",
        "clicks.cc",
        "codec.cc",
        "collective.cc",
        "collective_member.cc",
        "hosts.cc",
        "ops.cc",
        "quality.cc",
        "relays.cc",
        "shard.cc",
        "soak.cc",
        "step.cc",
        "table.cc",
        "traffic.cc",
        "train.cc",
    ],
    hdrs = ["benchmarks.h"],
    deps = [
        ":goodput",
        ":lone_worker",
        ":measured_run",
        ":op_traffic",
        ":plot",
        "//common/net:listener",
        "//common/net:member",
        "//common/sync:collectives",
        "//common/sync:routes",
        "//common/table:row_optimizer",
        "//common/table:row_rules",
        "//kernels/reference:strict_device",
        "//server/shard:shard_job",
        "//tools/ctl:follow",
        "//worker:open_device",
        "//worker/client:peer_streams",
        "//worker/client:shard_streams",
        "//worker/sharded:ferry",
        "@env//:json",
    ],
)

unit(
    name = "goodput",
    deps = [":network"],
)
