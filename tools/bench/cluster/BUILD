# Benchmarks of real processes, on loopback or behind shaped links.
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
    name = "goodput",
    deps = [":network"],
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
        ":goodput",
        ":measured_run",
        ":plot",
        "//common/membership:member",
        "//common/net:listener",
        "//common/placement:routes",
        "//common/table:row_optimizer",
        "//common/table:row_rules",
        "//tools/bench:benchmarks",
        "//tools/bench/micro:lone_worker",
        "//tools/ctl:follow",
        "//worker/device:open_device",
        "//worker/sync/sharded:collectives",
        "//worker/sync/sharded:device_staging_buffer",
        "//worker/transport/peers:peer_streams",
        "//worker/transport/shards:shard_streams",
        "@env//:json",
    ],
)
