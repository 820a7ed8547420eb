load("//tools/bazel:rules.bzl", "proto_cc")

package(default_visibility = ["//:above_kernels"])

proto_cc(name = "options")

proto_cc(
    name = "job",
    deps = ["options"],
)

proto_cc(
    name = "daemon",
    deps = [
        "job",
        "options",
    ],
)

proto_cc(name = "schema")

proto_cc(
    name = "plan",
    deps = ["schema"],
)

proto_cc(name = "status")

proto_cc(
    name = "progress",
    deps = ["status"],
)

proto_cc(
    name = "checkpoint",
    deps = [
        "job",
        "options",
        "plan",
        "progress",
        "schema",
        "status",
    ],
)

proto_cc(name = "rows")

proto_cc(
    name = "data",
    service = True,
    deps = [
        "progress",
        "rows",
        "status",
    ],
)

proto_cc(
    name = "control",
    service = True,
    deps = [
        "checkpoint",
        "job",
        "options",
        "plan",
        "progress",
        "schema",
        "status",
    ],
)

proto_cc(
    name = "record",
    deps = [
        "job",
        "options",
        "plan",
        "schema",
        "status",
    ],
)

proto_cc(
    name = "model_card",
    deps = [
        "job",
        "options",
        "schema",
    ],
)

proto_cc(name = "tensorboard")
