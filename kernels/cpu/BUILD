load("@env//:defs.bzl", "ARCH")
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:kernels_and_above"])

unit(
    name = "parallel",
    copts = ["-fopenmp"],
    linkopts = ["-fopenmp"],
)

unit(name = "host_memory")

# Baseline x86-64, AVX2 and AVX-512 are enough; the other targets would triple the build.
# Every aarch64 processor has NEON. The kernels keep vectors in arrays, which SVE's cannot be.
TARGETS = ["HWY_DISABLED_TARGETS=~(%s|HWY_EMU128|HWY_SCALAR)" % {
    "aarch64": "HWY_NEON_WITHOUT_AES",
    "x86_64": "HWY_SSE2|HWY_AVX2|HWY_AVX3",
}[ARCH]]

cc_library(
    name = "matrix",
    textual_hdrs = [
        "matrix-inl.h",
        "product-inl.h",
    ],
)

unit(
    name = "sparse_product",
    copts = [
        "-O3",
        "-Wno-psabi",
    ],
    local_defines = TARGETS,
    test_deps = [],
    deps = [
        ":matrix",
        ":parallel",
        "//kernels/ops",
        "@env//:highway",
    ],
)

[unit(
    name = name,
    copts = [
        "-O3",
        "-Wno-psabi",
    ],
    local_defines = TARGETS,
    deps = [
        ":matrix",
        ":parallel",
        "//kernels/ops",
        "@env//:highway",
    ],
) for name in [
    "attention",
    "ordered_gemm",
    "widening_product",
]]

unit(
    name = "vector_kernels",
    copts = [
        "-O3",
        "-Wno-psabi",
    ],
    local_defines = TARGETS,
    textual_hdrs = ["select-inl.h"],
    deps = [
        ":parallel",
        "//kernels/ops",
        "@env//:highway",
    ],
)

unit(
    name = "onednn",
    deps = [
        "//kernels/ops",
        "@env//:onednn",
    ],
)

unit(
    name = "panel_products",
    copts = ["-O3"],
    test_deps = [],
    deps = [
        ":parallel",
        ":vector_kernels",
        ":widening_product",
        "//kernels/ops",
    ],
)

unit(
    name = "cpu_device",
    deps = [
        ":attention",
        ":host_memory",
        ":panel_products" if ARCH == "aarch64" else ":onednn",
        ":ordered_gemm",
        ":sparse_product",
        ":vector_kernels",
        ":widening_product",
        "//kernels:passed_event",
    ],
)
