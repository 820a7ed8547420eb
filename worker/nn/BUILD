load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "parameters",
    deps = [
        "//common/base:status",
        "//common/layout",
        "//kernels:device",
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
    name = "rounding",
    deps = [":model"],
)

unit(
    name = "linear",
    deps = [":rounding"],
)

unit(
    name = "image_layers",
    deps = [":rounding"],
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
    name = "tied_classifier",
    test_deps = ["//kernels/cpu:cpu_device"],
    deps = [":model"],
)

unit(
    name = "linear_stack",
    deps = [":linear"],
)
