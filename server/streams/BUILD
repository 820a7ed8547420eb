load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "served_job",
    deps = ["//common/net:stream_server"],
)
