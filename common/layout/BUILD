# A model as one flat buffer.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "layout",
    deps = [
        "//kernels/ops",
        "@env//:xxhash",
    ],
)
