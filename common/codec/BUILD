load("//tools/bazel:rules.bzl", "unit")

unit(
    name = "entropy",
    visibility = ["//tests/fuzz:__pkg__"],
    deps = [
        "//common/base:status",
        "//kernels/ops",
        "@env//:zlib",
    ],
)

unit(
    name = "codec",
    test_deps = ["//tests/support:expect"],
    visibility = ["//:above_kernels"],
    deps = [
        ":entropy",
        ":zfp",
        "//kernels/cpu:vector_kernels",
        "//proto:job",
    ],
)

unit(
    name = "zfp",
    deps = [
        "//kernels/ops",
        "@env//:zfp",
    ],
)

unit(
    name = "device_coder",
    visibility = ["//:above_kernels"],
    deps = [
        ":codec",
        "//kernels:transfer",
    ],
)
