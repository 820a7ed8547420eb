load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "strict_device",
    test_deps = ["//kernels:transfer"],
    visibility = ["//:kernels_and_above"],
    deps = ["//kernels:device"],
)
