# What shards and relays both do with a table's rows.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "hot_keys",
    deps = [],
)

unit(
    name = "tick_queue",
    deps = [
        "//common/base:status",
        "//proto:rows",
    ],
)
