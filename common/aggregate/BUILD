# What shards, relays and peers all do with updates. Nothing here has a thread, a clock, a file or a
# socket.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "aggregate",
    deps = ["//common/checkpoint"],
)

unit_tests(
    name = "tests",
    deps = [
        ":aggregate",
        "//tests/support:expect",
    ],
)
