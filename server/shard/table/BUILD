# A shard's part of an embedding table.
load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "table_server",
    deps = [
        "//common/aggregate:frame_handler",
        "//common/checkpoint",
        "//common/table",
        "//common/table:row_rules",
        "//server/rows:hot_keys",
        "//server/rows:tick_queue",
    ],
)

gtest(
    name = "table_server_test",
    deps = [
        ":table_server",
        "//tests/support:expect",
    ],
)

unit(
    name = "table_host",
    deps = [
        ":table_server",
        "//server/streams:served_job",
    ],
)
