# A shard's streams of chunks. The sums themselves are in common/aggregate, since peers make them too.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "relay_demux",
    deps = ["//common/aggregate:sync_server"],
)
