load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:above_kernels"])

# For files and keys that come from elsewhere. They need libcrypto, which the rest does not.
FILE_CHECKS = [
    "safe_file_name",
    "sha256",
]

merged_library(
    name = "base",
    exclude = FILE_CHECKS + ["plugin"],
    deps = ["@env//:curl"],
)

merged_library(
    name = "file_checks",
    only = FILE_CHECKS,
    deps = [
        ":base",
        "@env//:crypto",
    ],
)

merged_library(
    name = "plugin",
    linkopts = ["-ldl"],
    only = ["plugin"],
    deps = [":base"],
)

unit_tests(
    name = "tests",
    deps = [
        ":base",
        "//tests/support:expect",
    ],
)
