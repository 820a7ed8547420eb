load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "mlp",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:linear",
        "//worker/nn:model",
    ],
)
