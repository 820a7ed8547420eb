# Embedding tables: their storage, and the rules that all who handle rows agree on.

load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "row_block",
    deps = [],
)

unit(
    name = "row_store",
    copts = ["-O3"],
    deps = [
        ":row_block",
        "//common/base:status",
        "//kernels/cpu:host_memory",
        "//kernels/ops",
    ],
)

unit(
    name = "row_optimizer",
    copts = ["-O3"],
    deps = [
        "//kernels/ops",
        "//proto:job",
    ],
)

unit(
    name = "admission",
    deps = ["//kernels/ops"],
)

unit(
    name = "table",
    copts = ["-O3"],
    deps = [
        ":admission",
        ":recent_updates",
        ":row_optimizer",
        ":row_store",
        "//common/optim:optimizer",
        "//common/placement:plan",
        "//proto:status",
    ],
)

unit(
    name = "row_rules",
    deps = [
        "//common/codec",
        "//common/placement:plan",
        "//proto:data",
    ],
)

gtest(
    name = "table_test",
    deps = [
        ":table",
        "//tests/support:expect",
    ],
)

unit(
    name = "recent_updates",
    deps = ["//kernels/ops"],
)
