# Embedding tables: their storage, and the rules that all who handle rows agree on.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "table",
    copts = ["-O3"],
    deps = [
        "//common/codec",
        "//common/optim",
        "//common/placement",
        "//kernels/cpu:host_memory",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":table",
        "//tests/support:expect",
    ],
)
