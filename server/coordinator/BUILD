load("//tools/bazel:rules.bzl", "library")

package(default_visibility = ["//:server_and_above"])

library(
    name = "coordinator",
    srcs = [
        "coordinator.cc",
        "coordinator_files.cc",
        "coordinator_inquiries.cc",
    ],
    hdrs = ["coordinator.h"],
    deps = [
        "//common/base:clock",
        "//common/base:queue",
        "//common/base:roots",
        "//common/config:rules",
        "//common/net:rpc",
        "//server/coordinator/cluster:scheduler",
        "//server/coordinator/storage:checkpoint_store",
        "//server/coordinator/storage:job_store",
        "//server/coordinator/storage:leadership",
        "//server/coordinator/storage:model_assembly",
        "@env//:spdlog",
    ],
)
