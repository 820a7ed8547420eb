# How a worker, a shard or a relay reports to the coordinator and follows its orders.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "task",
    only = ["task"],
    deps = ["//common/checkpoint"],
)

merged_library(
    name = "membership",
    exclude = ["task"],
    deps = ["//common/net"],
)

unit_tests(
    name = "tests",
    deps = [
        ":membership",
        "//tests/support:expect",
    ],
)
