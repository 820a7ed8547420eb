load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

merged_library(
    name = "codec",
    deps = [
        "//common/base",
        "//common/layout",
        "//kernels:transfer",
        "//kernels/cpu:vector_kernels",
        "//kernels/ops",
        "@env//:zfp",
        "@env//:zlib",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":codec",
        "//tests/support:expect",
    ],
)
