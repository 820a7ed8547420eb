load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "address",
    deps = ["//common/base:status"],
)

unit(
    name = "schema",
    deps = [
        "//common/base:file",
        "//proto:options",
    ],
)

unit(
    name = "config_file",
    deps = [
        ":schema",
        "//common/base:status",
    ],
)

unit(
    name = "rules",
    deps = [
        ":address",
        ":schema",
        "//common/placement:plan",
        "//proto:daemon",
        "//proto:job",
    ],
)

unit(
    name = "load",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":config_file",
        ":rules",
    ],
)
