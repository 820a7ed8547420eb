# The interface by which a worker sends and receives frames.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "transport",
    deps = [
        "//common/checkpoint",
        "//proto:control",
        "//proto:data",
    ],
)
