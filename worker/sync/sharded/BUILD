# A worker's side of a model that is spread over all workers.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "collectives",
    deps = [
        "//common/base:status",
        "//proto:data",
    ],
)

unit(
    name = "gather_schedule",
    deps = [
        "//common/layout",
        "//kernels:dry_device",
        "//worker/nn:model",
    ],
)

unit(
    name = "device_staging_buffer",
    deps = [
        "//common/base:status",
        "//common/codec:device_coder",
        "//kernels:transfer",
    ],
)

unit(
    name = "sharded_view",
    deps = [
        ":collectives",
        ":device_staging_buffer",
        ":gather_schedule",
        "//common/aggregate:reducer",
        "//worker/sync/dense:state_arrays",
    ],
)

unit(
    name = "sharded_state",
    deps = [
        ":sharded_view",
        "//common/optim:optimizer",
        "//worker/train:model_state",
    ],
)
