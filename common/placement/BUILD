# Who owns which chunk, and by which streams it travels.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:above_kernels"])

unit(
    name = "plan",
    test_deps = ["//tests/support:expect"],
    deps = [
        "//common/layout",
        "//proto:job",
    ],
)

unit(
    name = "routes",
    deps = [
        ":plan",
        "//proto:data",
    ],
)

unit(
    name = "topology",
    deps = [":plan"],
)
