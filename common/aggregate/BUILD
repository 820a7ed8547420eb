# What shards, relays and peers all do with updates. Nothing here has a thread, a clock, a file or a
# socket.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "policy",
    deps = ["//proto:job"],
)

unit(
    name = "reducer",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/codec",
        "//proto:data",
        "//proto:plan",
    ],
)

unit(
    name = "eval_aggregator",
    deps = [
        ":reducer",
        "//common/placement:plan",
        "//common/schema:objective",
        "//proto:data",
    ],
)

unit(name = "snapshot_donor_picker")

unit(
    name = "owned_chunk",
    deps = [
        ":eval_aggregator",
        ":policy",
        ":reducer",
        "//common/checkpoint",
        "//proto:control",
    ],
)

unit(
    name = "sync_server",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":frame_handler",
        ":owned_chunk",
        ":snapshot_donor_picker",
        "//kernels/cpu:host_memory",
        "//proto:control",
    ],
)

unit(
    name = "frame_handler",
    deps = [
        "//common/base:status",
        "//common/placement:plan",
        "//proto:data",
    ],
)
