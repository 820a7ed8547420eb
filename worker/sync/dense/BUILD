# A worker's side of a model of which every worker has a replica.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "dense",
    deps = ["//worker/sync"],
)

unit_tests(
    name = "tests",
    deps = [
        ":dense",
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
)
