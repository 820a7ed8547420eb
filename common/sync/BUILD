# The protocol core. Nothing here has a thread, a clock, a file or a socket.

load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "layout",
    deps = [
        "//kernels/ops",
        "//proto:plan",
        "@env//:xxhash",
    ],
)

unit(
    name = "plan",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":layout",
        "//proto:job",
    ],
)

unit(
    name = "policy",
    deps = ["//proto:job"],
)

unit(
    name = "pacer",
    test_deps = ["//tests/support:expect"],
    deps = [":policy"],
)

unit(
    name = "replica",
    deps = [
        ":plan",
        ":policy",
        "//common/codec:device_coder",
    ],
)

unit(
    name = "state_arrays",
    deps = [
        "//common/checkpoint",
        "//kernels:transfer",
        "//proto:data",
    ],
)

unit(
    name = "ledger",
    deps = [
        "//proto:data",
        "//proto:plan",
    ],
)

library(
    name = "participant",
    srcs = [
        "participant.cc",
        "participant_state.cc",
    ],
    hdrs = ["participant.h"],
    deps = [
        ":ledger",
        ":pacer",
        ":referee",
        ":replica",
        ":state_arrays",
        "//proto:control",
    ],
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
    name = "referee",
    deps = [
        ":plan",
        ":reducer",
        "//common/schema:objective",
        "//proto:data",
    ],
)

unit(name = "usher")

unit(
    name = "owned_chunk",
    deps = [
        ":policy",
        ":reducer",
        ":referee",
        "//common/checkpoint",
        "//proto:control",
    ],
)

unit(
    name = "owner",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":hub",
        ":owned_chunk",
        ":usher",
        "//kernels/cpu:host_memory",
        "//proto:control",
    ],
)

unit(
    name = "tuner",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":plan",
        ":policy",
        "//common/codec",
        "//proto:data",
    ],
)

unit(
    name = "hub",
    deps = [
        ":plan",
        "//common/base:status",
        "//proto:data",
    ],
)

unit(
    name = "routes",
    deps = [
        ":plan",
        "//proto:data",
    ],
)

unit(
    name = "gateway",
    deps = [":owner"],
)

unit(
    name = "chunk_relay",
    deps = [
        ":hub",
        ":reducer",
    ],
)

unit(
    name = "topology",
    deps = [":plan"],
)

unit(
    name = "courier",
    deps = [
        "//common/base:status",
        "//proto:data",
    ],
)

unit(
    name = "router",
    deps = [
        ":reducer",
        ":topology",
    ],
)

unit(
    name = "peer",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":courier",
        ":owner",
        ":router",
        ":routes",
    ],
)

unit(
    name = "collectives",
    deps = [
        "//common/base:status",
        "//proto:data",
    ],
)
