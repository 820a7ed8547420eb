load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "optim",
    deps = [
        "//common/base",
        "//common/layout",
        "//kernels:arena",
        "//kernels/ops",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":optim",
        "//kernels:transfer",
        "//kernels/cpu:cpu_device",
        "//kernels/reference:strict_device",
        "//tests/support:expect",
    ],
)
