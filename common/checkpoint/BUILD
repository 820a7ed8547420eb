load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "safetensors",
    visibility = ["//:above_kernels"],
    deps = [
        "//common/sync:layout",
        "@env//:json",
    ],
)
