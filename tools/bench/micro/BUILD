# Benchmarks of one part, in one process.
load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:top"])

unit(
    name = "op_traffic",
    deps = ["//kernels/ops"],
)

unit(
    name = "lone_worker",
    deps = [
        "//tools/ctl:local_job",
        "//worker/sync/table:local_rows",
        "//worker/train:learner",
    ],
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
        ":lone_worker",
        ":op_traffic",
        "//common/net:dialed_stream",
        "//common/net:exchange_service",
        "//common/net:listener",
        "//common/placement:routes",
        "//kernels/reference:strict_device",
        "//server/shard:shard_job",
        "//tools/bench:benchmarks",
        "//tools/ctl:follow",
        "//worker/device:open_device",
        "@env//:json",
    ],
)
