load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "optim",
    deps = [
        "//kernels:arena",
        "//kernels/ops",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":optim",
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
)
