# The transport where workers own the chunks.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "reliable_links",
    deps = [
        "//common/base:status",
        "//proto:data",
    ],
)

unit(
    name = "router",
    deps = [
        "//common/aggregate:reducer",
        "//common/placement:topology",
    ],
)

unit(
    name = "peer",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":reliable_links",
        ":router",
        "//common/aggregate:sync_server",
        "//common/placement:routes",
    ],
)

unit(
    name = "peer_streams",
    deps = [
        ":peer",
        "//common/net:dialed_stream",
        "//common/net:exchange_service",
        "//worker/transport",
    ],
)
