# A worker's side of an embedding table.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "row_source",
    deps = ["//common/base:status"],
)

unit(
    name = "table_client",
    deps = [
        ":row_source",
        "//common/placement:routes",
        "//common/table:row_rules",
        "//worker/sync/dense:sync_client",
    ],
)

unit(
    name = "local_rows",
    deps = [
        ":row_source",
        "//common/table",
    ],
)
