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

unit(
    name = "goodput",
    deps = [":network"],
)

unit(
    name = "benchmarks",
    deps = ["//tools/ctl:flags"],
)

library(
    name = "micro",
    srcs = [
        "codec.cc",
        "ops.cc",
        "shard.cc",
        "step.cc",
        "traffic.cc",
    ],
    deps = [
        ":benchmarks",
        ":lone_worker",
        ":op_traffic",
        "//common/net:dialed_stream",
        "//common/net:exchange_service",
        "//common/net:listener",
        "//common/sync:routes",
        "//kernels/reference:strict_device",
        "//server/shard:shard_job",
        "//tools/ctl:follow",
        "//worker:open_device",
        "@env//:json",
    ],
)

library(
    name = "cluster",
    srcs = [
        "chaos.cc",
        "clicks.cc",
        "collective.cc",
        "collective_member.cc",
        "hosts.cc",
        "quality.cc",
        "relays.cc",
        "soak.cc",
        "table.cc",
        "train.cc",
    ],
    deps = [
        ":benchmarks",
        ":goodput",
        ":lone_worker",
        ":measured_run",
        ":plot",
        "//common/net:listener",
        "//common/net:member",
        "//common/sync:collectives",
        "//common/sync:routes",
        "//common/table:row_optimizer",
        "//common/table:row_rules",
        "//tools/ctl:follow",
        "//worker:open_device",
        "//worker/client:peer_streams",
        "//worker/client:shard_streams",
        "//worker/sharded:ferry",
        "@env//:json",
    ],
)

cc_binary(
    name = "tandem-bench",
    srcs = ["main.cc"],
    deps = [
        ":cluster",
        ":micro",
        "//tools/ctl:command_line",
    ],
)
