# The training loop, and what a worker does alone in a step.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "feed",
    test_deps = [
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
    ],
    deps = [
        "//common/base:status",
        "//kernels:transfer",
        "//worker/data:dataset",
        "//worker/data:order",
        "//worker/nn:model",
    ],
)

unit(
    name = "loss_tracker",
    deps = [
        ":feed",
        ":row_feed",
        "//proto:data",
        "//worker/data:examples",
    ],
)

unit(
    name = "learner",
    deps = [
        ":loss_tracker",
        ":train_step",
        ":whole_state",
        "//proto:data",
        "//worker/device:prepare_device",
        "//worker/models:weights",
        "//worker/models:zoo",
    ],
)

unit(name = "stopwatch")

unit(
    name = "trainer",
    deps = [
        ":stopwatch",
        ":timeline",
        ":train_step",
        "//common/base:clock",
        "//proto:control",
        "//worker/sync/dense:sync_client",
        "//worker/sync/dense:tuner",
        "//worker/sync/sharded:sharded_state",
        "//worker/sync/table:table_client",
        "//worker/transport",
        "//worker/transport/peers:peer",
    ],
)

unit(
    name = "row_feed",
    deps = [
        ":feed",
        "//worker/sync/table:row_source",
    ],
)

unit(
    name = "model_state",
    deps = [
        "//worker/nn:parameters",
        "//worker/sync/dense:replica",
    ],
)

unit(
    name = "whole_state",
    deps = [
        ":model_state",
        "//common/optim:optimizer",
        "//worker/models:weights",
        "//worker/nn:model",
    ],
)

unit(
    name = "timeline",
    deps = ["//proto:status"],
)

unit(
    name = "train_step",
    deps = [
        "//worker/sync/dense:sync_client",
        "//worker/sync/table:row_source",
    ],
)
