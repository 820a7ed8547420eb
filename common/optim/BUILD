load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "optimizer",
    test_deps = [
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
    visibility = ["//:above_kernels"],
    deps = [
        "//kernels:arena",
        "//proto:job",
    ],
)
