load("//tools/bazel:rules.bzl", "proto_cc")

package(default_visibility = ["//:above_kernels"])

proto_cc(
    name = "proto",
    apart = ["uploads"],
    services = [
        "access",
        "control",
        "data",
        "uploads",
    ],
)
