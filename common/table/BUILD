# Embedding tables: their storage, and their protocol. Like common/sync, it has no thread, clock or
# socket.

load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "row_block",
    deps = [],
)

unit(
    name = "row_source",
    deps = ["//common/base:status"],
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
        "//common/sync:plan",
        "//proto:status",
    ],
)

unit(
    name = "row_rules",
    deps = [
        "//common/codec",
        "//common/sync:plan",
        "//proto:data",
    ],
)

unit(
    name = "hot_keys",
    deps = [],
)

unit(
    name = "registers",
    deps = [],
)

unit(
    name = "table_owner",
    deps = [
        ":hot_keys",
        ":row_rules",
        ":table",
        ":tick_queue",
        "//common/checkpoint",
        "//common/sync:hub",
    ],
)

unit(
    name = "table_client",
    deps = [
        ":row_rules",
        ":row_source",
        "//common/sync:participant",
        "//common/sync:routes",
    ],
)

unit(
    name = "row_relay",
    copts = ["-O3"],
    deps = [
        ":hot_keys",
        ":registers",
        ":row_rules",
        ":tick_queue",
        "//common/sync:hub",
    ],
)

unit(
    name = "tick_queue",
    deps = [
        "//common/base:status",
        "//proto:rows",
    ],
)

unit(
    name = "local_rows",
    deps = [
        ":row_source",
        ":table",
    ],
)

gtest(
    name = "table_test",
    deps = [
        ":table",
        "//tests/support:expect",
    ],
)

gtest(
    name = "row_relay_test",
    deps = [
        ":row_relay",
        "//tests/support:expect",
    ],
)

gtest(
    name = "table_owner_test",
    deps = [
        ":table_owner",
        "//tests/support:expect",
    ],
)

unit(
    name = "recent_updates",
    deps = ["//kernels/ops"],
)
