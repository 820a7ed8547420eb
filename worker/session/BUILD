# A worker's stay in a job, from its orders to the files that it hands in.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "worker_task",
    deps = [
        ":worker_session",
        "//proto:daemon",
        "//worker/data:load_data",
        "//worker/train:learner",
        "//worker/transport/peers:peer_streams",
        "//worker/transport/shards:shard_streams",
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

unit(
    name = "worker_session",
    deps = [
        "//common/base:background_task",
        "//common/membership:task",
        "//worker/train:trainer",
    ],
)
