load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "schema",
    deps = [
        "//common/base:status",
        "//proto:schema",
    ],
)

unit(
    name = "objective",
    test_deps = [],
    deps = [
        "//common/base:status",
        "//proto:data",
        "//proto:job",
        "//proto:schema",
        "//proto:status",
    ],
)
