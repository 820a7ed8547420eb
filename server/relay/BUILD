load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "relay_job",
    deps = [
        ":chunk_relay",
        ":row_relay",
        "//common/net:dialed_stream",
        "//common/placement:routes",
        "//server/streams:served_job",
    ],
)

unit(
    name = "chunk_relay",
    deps = [
        "//common/aggregate:frame_handler",
        "//common/aggregate:reducer",
    ],
)

unit(
    name = "registers",
    deps = [],
)

unit(
    name = "row_relay",
    copts = ["-O3"],
    deps = [
        ":registers",
        "//common/aggregate:frame_handler",
        "//common/table:row_rules",
        "//server/rows:hot_keys",
        "//server/rows:tick_queue",
    ],
)

gtest(
    name = "row_relay_test",
    deps = [
        ":row_relay",
        "//tests/support:expect",
    ],
)
