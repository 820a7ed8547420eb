# Opens and checks the device that a worker computes on.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "device",
    deps = [
        "//kernels:dry_device",
        "//kernels:plugin",
        "//kernels/conformance:checks",
        "//kernels/cpu:cpu_device",
        "//worker/models",
    ],
)
