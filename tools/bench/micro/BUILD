# Benchmarks of one part, in one process.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:top"])

merged_library(
    name = "micro",
    deps = [
        "//kernels/reference:strict_device",
        "//server/shard",
        "//tools/bench",
        "//tools/ctl",
    ],
)
