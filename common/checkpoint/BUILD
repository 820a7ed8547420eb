load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "safetensors",
    test_deps = ["//tests/support:expect"],
    visibility = ["//:above_kernels"],
    deps = [
        "//common/base:file",
        "//common/config:schema",
        "//common/layout",
        "//common/schema",
        "//common/table:row_block",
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
        "//common/table:row_block",
        "//proto:checkpoint",
        "@env//:xxhash",
    ],
)
