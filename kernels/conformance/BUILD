load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:kernels_and_above"])

unit(
    name = "workspace",
    deps = [
        "//kernels:arena",
        "//kernels:transfer",
    ],
)

unit(
    name = "table",
    deps = [":workspace"],
)

unit(
    name = "checks",
    deps = [
        ":table",
        "//kernels:transfer",
    ],
)
