# Records, models, checkpoints and the lease, in a store.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:server_and_above"])

unit(
    name = "leadership",
    deps = [
        "//common/base:background_task",
        "//common/base:process",
        "//proto:record",
        "//server/store",
        "@env//:spdlog",
    ],
)

unit(
    name = "checkpoint_store",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/checkpoint:safetensors",
        "//server/coordinator/job:job_run",
        "//server/store:directory_store",
        "//server/store:s3_store",
    ],
)

unit(
    name = "job_store",
    deps = [
        "//proto:daemon",
        "//proto:record",
        "//server/coordinator/job:job_run",
        "//server/store:directory_store",
        "//server/store:s3_store",
        "@env//:xxhash",
    ],
)

unit(
    name = "model_assembly",
    deps = [
        "//common/base:clock",
        "//common/base:file",
        "//common/checkpoint:safetensors",
        "//server/coordinator/job:job_run",
    ],
)

unit(
    name = "record_writer",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/base:clock",
        "//common/base:serial_queues",
        "//proto:record",
        "@env//:spdlog",
    ],
)
