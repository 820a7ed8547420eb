load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "parameters",
    deps = ["//common/sync:layout"],
)

unit(
    name = "linear",
    deps = [
        ":parameters",
        "//kernels:arena",
    ],
)

unit(
    name = "model",
    deps = [":parameters"],
)
