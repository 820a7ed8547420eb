load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "relay_job",
    deps = [
        "//common/net:dialed_stream",
        "//common/sync:chunk_relay",
        "//common/sync:routes",
        "//common/table:row_relay",
        "//server/streams:served_job",
    ],
)
