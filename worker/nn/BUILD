load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "nn",
    deps = [
        "//common/layout",
        "//kernels:arena",
        "//kernels:device",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":nn",
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
)
