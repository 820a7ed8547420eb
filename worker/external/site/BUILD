# One guest of several processes, each of which holds a part of the model.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//worker/external:__pkg__"])

merged_library(
    name = "site",
    deps = [
        "//common/base",
        "//common/layout",
        "//kernels:passed_event",
        "//kernels:transfer",
        "//kernels/ops",
        "//proto",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":site",
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
)
