# Benchmarks of real processes, on loopback or behind shaped links.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:top"])

merged_library(
    name = "cluster",
    deps = [
        "//common/membership",
        "//tools/bench/micro",
    ],
)
