# Opens and checks the device that a worker computes on.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "open_device",
    deps = [
        "//common/base:status",
        "//kernels:plugin",
        "//kernels/conformance:checks",
        "//kernels/cpu:cpu_device",
        "//proto:daemon",
        "@env//:spdlog",
    ],
)

unit(
    name = "prepare_device",
    deps = [
        "//kernels:dry_device",
        "//kernels/conformance:checks",
        "//worker/models:zoo",
        "@env//:spdlog",
    ],
)
