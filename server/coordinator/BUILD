load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "cluster_state",
    deps = [
        "//server/coordinator/cluster:scheduler",
        "//server/coordinator/storage:job_store",
        "//server/coordinator/storage:leadership",
        "//server/coordinator/storage:record_writer",
    ],
)

unit(
    name = "job_files",
    deps = [
        ":cluster_state",
        "//common/net:rpc",
        "//server/coordinator/storage:checkpoint_store",
        "//server/coordinator/storage:model_assembly",
    ],
)

unit(
    name = "diagnostics",
    deps = [":cluster_state"],
)

unit(
    name = "coordinator",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":diagnostics",
        ":job_files",
        "//common/base:roots",
        "//common/config:rules",
    ],
)
