# What a worker does alone with a model of the zoo: its batches, its steps and its tests.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "learner",
    deps = [
        "//worker/data",
        "//worker/device",
        "//worker/sync/dense",
        "//worker/sync/sharded",
        "//worker/sync/table",
        "//worker/train",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":learner",
        "//kernels/reference:strict_device",
        "//tests/support:expect",
    ],
)
