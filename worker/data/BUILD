load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(name = "dataset")

unit(
    name = "order",
    test_deps = [],
    deps = ["//kernels/ops"],
)

unit(
    name = "byte_reader",
    deps = [
        "//common/base:file",
        "@env//:zlib",
    ],
)

unit(
    name = "idx",
    deps = [":byte_reader"],
)

unit(
    name = "fetch",
    deps = [
        ":byte_reader",
        "//common/base:process",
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
    name = "load_data",
    test_deps = [
        "//tests/support:expect",
        "//tests/support:toy_data",
    ],
    deps = [
        ":dataset",
        ":fashion_mnist",
        ":idx",
        ":order",
        "//common/sync:plan",
        "@env//:xxhash",
    ],
)
