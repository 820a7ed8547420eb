# A worker's side of the rounds. Nothing here has a thread, a clock, a file or a socket.
load("//tools/bazel:rules.bzl", "library", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "step_scheduler",
    test_deps = ["//tests/support:expect"],
    deps = ["//common/aggregate:policy"],
)

unit(
    name = "replica",
    deps = [
        "//common/aggregate:policy",
        "//common/codec:device_coder",
        "//common/placement:plan",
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
    name = "resend_buffer",
    deps = [
        "//proto:data",
        "//proto:plan",
    ],
)

library(
    name = "sync_client",
    srcs = [
        "sync_client.cc",
        "sync_client_state.cc",
    ],
    hdrs = ["sync_client.h"],
    deps = [
        ":replica",
        ":resend_buffer",
        ":state_arrays",
        ":step_scheduler",
        "//common/aggregate:eval_aggregator",
        "//proto:control",
    ],
)

unit(
    name = "tuner",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/aggregate:policy",
        "//common/codec",
        "//common/placement:plan",
        "//proto:data",
    ],
)
