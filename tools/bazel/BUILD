load(":precompiled.bzl", "precompiled_header")
load(":rules.bzl", "UNOPTIMISED")

PRECOMPILED_LIBRARIES = [
    "//proto",
    "@env//:absl",
    "@env//:protobuf",
    "@env//:spdlog",
]

precompiled_header(
    name = "optimised_headers",
    src = "precompiled.h",
    visibility = ["//visibility:public"],
    deps = PRECOMPILED_LIBRARIES,
)

precompiled_header(
    name = "test_headers",
    src = "precompiled.h",
    copts = UNOPTIMISED,
    visibility = ["//visibility:public"],
    deps = PRECOMPILED_LIBRARIES + ["@env//:gtest"],
)

cc_library(
    name = "sanitizer_abi",
    hdrs = ["sanitizer_abi.h"],
    visibility = ["//visibility:public"],
)

# No platform has this value. Bazel's own `@platforms//:incompatible` would need a download.
constraint_setting(name = "buildable")

constraint_value(
    name = "incompatible",
    constraint_setting = ":buildable",
    visibility = ["//visibility:public"],
)
