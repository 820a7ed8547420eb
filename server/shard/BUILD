load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "shard_job",
    deps = [
        "//server/shard/dense:relay_demux",
        "//server/shard/table:table_host",
        "@env//:spdlog",
    ],
)
