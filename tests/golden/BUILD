load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "golden_test",
    data = glob(["state_*/**"]),
    deps = [
        "//common/sync:layout",
        "//proto:record",
        "//tests/support:cluster",
    ],
)
