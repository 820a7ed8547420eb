load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "conformance_test",
    deps = [
        "//kernels/conformance:checks",
        "//kernels/cpu:cpu_device",
        "//kernels/reference:strict_device",
        "@env//:highway",
    ],
)
