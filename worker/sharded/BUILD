load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "itinerary",
    deps = [
        "//common/sync:layout",
        "//kernels:dry_device",
        "//worker/nn:model",
    ],
)

unit(
    name = "ferry",
    deps = [
        "//common/base:status",
        "//common/codec:device_coder",
        "//kernels:transfer",
    ],
)

unit(
    name = "sharded_view",
    deps = [
        ":ferry",
        ":itinerary",
        "//common/sync:collectives",
        "//common/sync:reducer",
        "//common/sync:state_arrays",
    ],
)

unit(
    name = "sharded_state",
    deps = [
        ":sharded_view",
        "//common/optim:optimizer",
        "//worker:model_state",
    ],
)
