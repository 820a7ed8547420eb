load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "parameters",
    deps = [
        "//common/base:status",
        "//common/sync:layout",
    ],
)

unit(
    name = "model",
    deps = [
        ":parameters",
        "//kernels:arena",
    ],
)

unit(
    name = "linear",
    deps = [":model"],
)

unit(
    name = "image_layers",
    deps = [":model"],
)

unit(
    name = "batch_norm",
    deps = [":image_layers"],
)

unit(
    name = "dropout",
    deps = [":model"],
)

unit(
    name = "layer_norm",
    deps = [":model"],
)

unit(
    name = "attention",
    deps = [":dropout"],
)

unit(
    name = "linear_stack",
    deps = [":linear"],
)
