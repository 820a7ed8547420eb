# A model as one flat buffer.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "layout",
    deps = [
        "//kernels/ops",
        "//proto:plan",
        "@env//:xxhash",
    ],
)
