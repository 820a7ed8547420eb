cc_library(
    name = "sanitizer_abi",
    hdrs = ["sanitizer_abi.h"],
    visibility = ["//visibility:public"],
)
