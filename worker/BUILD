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
    name = "scoreboard",
    deps = [
        ":feed",
        ":row_feed",
        "//proto:data",
        "//worker/data:examples",
    ],
)

unit(
    name = "predictor",
    deps = [
        ":prepare_device",
        ":scoreboard",
        "//common/schema:objective",
        "//common/table:local_rows",
        "//worker/models:weights",
        "//worker/models:zoo",
        "@env//:spdlog",
    ],
)

unit(
    name = "learner",
    deps = [
        ":prepare_device",
        ":scoreboard",
        ":trainee",
        ":whole_state",
        "//proto:data",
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
        ":trainee",
        "//common/base:clock",
        "//common/sync:participant",
        "//common/sync:peer",
        "//common/sync:tuner",
        "//common/table:table_client",
        "//proto:control",
        "//worker/client:transport",
        "//worker/sharded:sharded_state",
    ],
)

unit(
    name = "worker_task",
    deps = [
        ":learner",
        ":shift",
        "//proto:daemon",
        "//worker/client:peer_streams",
        "//worker/client:shard_streams",
        "//worker/data:load_data",
        "@env//:spdlog",
    ],
)

unit(
    name = "open_device",
    deps = [
        "//common/base:status",
        "//kernels:plugin",
        "//kernels/conformance:checks",
        "//kernels/cpu:cpu_device",
        "//proto:daemon",
        "@env//:spdlog",
    ],
)

unit(
    name = "prepare_device",
    deps = [
        "//kernels:dry_device",
        "//kernels/conformance:checks",
        "//worker/models:zoo",
        "@env//:spdlog",
    ],
)

unit(
    name = "gpu_workers",
    test_deps = [
        "//common/config:load",
        "//tests/support:expect",
    ],
    deps = [
        "//common/base:process",
        "//common/config:address",
        "//common/net:daemon",
        "//proto:daemon",
        "@env//:spdlog",
    ],
)

cc_binary(
    name = "tandem-worker",
    srcs = ["main.cc"],
    deps = [
        ":gpu_workers",
        ":open_device",
        ":worker_task",
        "//common/config:load",
        "//common/net:daemon",
        "//common/net:listener",
        "//common/net:member",
        "//common/net:subnet",
    ],
)

unit(
    name = "row_feed",
    deps = [
        ":feed",
        "//common/table:row_source",
    ],
)

unit(
    name = "model_state",
    deps = [
        "//common/sync:replica",
        "//worker/nn:parameters",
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
    name = "trainee",
    deps = [
        "//common/sync:participant",
        "//common/table:row_source",
    ],
)

unit(
    name = "shift",
    deps = [
        ":trainer",
        "//common/base:errand",
        "//common/net:task",
    ],
)
