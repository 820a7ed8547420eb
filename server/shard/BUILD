load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "table_host",
    deps = [
        "//common/table:table_owner",
        "//server/streams:served_job",
    ],
)

unit(
    name = "shard_job",
    deps = [
        ":table_host",
        "//common/sync:gateway",
        "@env//:spdlog",
    ],
)
