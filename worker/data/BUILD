load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(name = "utf8")

unit(
    name = "dataset",
    deps = ["//proto:schema"],
)

unit(
    name = "order",
    test_deps = [],
    deps = ["//kernels/ops"],
)

unit(
    name = "fetch",
    deps = [
        "//common/base:cache",
        "//common/base:process",
        "//common/base:trust",
        "//worker/data/formats:byte_reader",
        "@env//:crypto",
        "@env//:curl",
    ],
)

unit(
    name = "fashion_mnist",
    deps = [
        ":fetch",
        "//proto:job",
        "@env//:spdlog",
    ],
)

unit(
    name = "byte_store",
    deps = [":fetch"],
)

unit(
    name = "scan",
    deps = [
        ":byte_store",
        "//common/base:roots",
        "//proto:job",
        "//proto:schema",
    ],
)

unit(
    name = "scan_files",
    deps = [
        "//worker/data/formats:detect",
        "@env//:xxhash",
    ],
)

unit(
    name = "examples",
    deps = [
        ":dataset",
        ":order",
        "//worker/data/formats:column_builder",
    ],
)

unit(
    name = "token_examples",
    deps = [
        ":dataset",
        ":scan",
        ":utf8",
    ],
)

unit(
    name = "model_file_checks",
    test_deps = [
        "//tests/support:read_data",
        "//tests/support:toy_data",
        "//worker/models:weights",
    ],
    deps = [
        ":scan",
        "//common/checkpoint:safetensors",
        "@env//:json",
    ],
)

unit(
    name = "load_data",
    test_deps = [
        "//tests/support:read_data",
        "//tests/support:toy_data",
    ],
    deps = [
        ":examples",
        ":fashion_mnist",
        ":model_file_checks",
        ":scan_files",
        ":token_examples",
        "//common/checkpoint:safetensors",
        "//common/placement:plan",
        "//common/schema",
        "//common/schema:objective",
        "@env//:spdlog",
    ],
)
