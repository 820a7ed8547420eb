load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(name = "status")

unit(name = "clock")

unit(name = "queue")

unit(name = "random")

unit(
    name = "file",
    test_deps = ["//tests/support:expect"],
    deps = [
        ":random",
        ":status",
    ],
)

unit(
    name = "process",
    deps = [
        ":clock",
        ":file",
        ":status",
    ],
)

unit(name = "version")

unit(
    name = "roots",
    test_deps = ["//tests/support:expect"],
)

unit(
    name = "json",
    deps = ["@env//:protobuf"],
)

unit(
    name = "trust",
    deps = ["@env//:curl"],
)

unit(
    name = "cache",
    deps = [":file"],
)

unit(name = "background_task")

unit(
    name = "serial_queues",
    test_deps = [],
)
