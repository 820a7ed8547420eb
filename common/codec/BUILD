load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "codec",
    test_deps = ["//tests/support:expect"],
    visibility = ["//:above_kernels"],
    deps = [
        "//common/base:status",
        "//kernels/cpu:vector_kernels",
        "//proto:job",
    ],
)
