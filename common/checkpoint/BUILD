load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "safetensors",
    test_deps = ["//tests/support:expect"],
    visibility = ["//:above_kernels"],
    deps = [
        "//common/base:file",
        "//common/config:schema",
        "//common/schema",
        "//common/sync:layout",
        "//proto:model_card",
        "@env//:json",
    ],
)

unit(
    name = "checkpoint",
    test_deps = ["//tests/support:expect"],
    visibility = ["//:above_kernels"],
    deps = [
        "//common/base:status",
        "//proto:checkpoint",
        "@env//:xxhash",
    ],
)
