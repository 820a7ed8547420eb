load("//tools/bazel:rules.bzl", "gtest")

PLUGIN = "//kernels/cuda/emulator:libtandem_emulated.so"

gtest(
    name = "device_test",
    data = ["//kernels/cuda:ptxas.txt"],
    deps = [
        "//common/sync:replica",
        "//kernels/cuda/emulator",
        "//tests/sim:direct_training",
    ],
)

gtest(
    name = "jobs_test",
    timeout = "long",
    data = [PLUGIN],
    deps = [
        "//tests/support:cluster",
        "//worker/guest:c_api",
    ],
)
