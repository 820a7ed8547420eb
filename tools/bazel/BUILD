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
