load("//tools/bazel:rules.bzl", "gtest")

PLUGIN = "//kernels/cuda/emulator:libtandem_emulated.so"

gtest(
    name = "device_test",
    data = ["//kernels/cuda:ptxas.txt"],
    deps = [
        "//kernels/cuda/emulator",
        "//tests/sim:direct_training",
        "//worker/sync/dense",
    ],
)

gtest(
    name = "jobs_test",
    timeout = "long",
    data = [PLUGIN],
    deps = [
        "//tests/support:cluster",
        "//worker/external",
    ],
)
