load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "learner",
    deps = [
        "//common/optim:optimizer",
        "//common/sync:replica",
        "//proto:data",
        "//worker/data:dataset",
        "//worker/data:order",
        "//worker/models:mlp",
    ],
)

unit(
    name = "trainer",
    deps = [
        ":learner",
        "//common/base:clock",
        "//common/sync:participant",
        "//proto:control",
        "//worker/client:transport",
    ],
)

unit(
    name = "worker_task",
    deps = [
        ":trainer",
        "//common/net:task",
        "//proto:daemon",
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

cc_binary(
    name = "tandem-worker",
    srcs = ["main.cc"],
    deps = [
        ":open_device",
        ":worker_task",
        "//common/config:load",
        "//common/net:daemon",
        "//common/net:member",
    ],
)
