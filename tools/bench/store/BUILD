load("//tools/bazel:rules.bzl", "program")

program(
    name = "store",
    deps = [
        "//common/store",
        "//common/store/s3:in_runfiles",
    ],
)
