# tools/fuzz links it with libFuzzer. This target keeps it compiled and linted.
cc_library(
    name = "decoder_fuzzer",
    testonly = True,
    srcs = ["decoder_fuzzer.cc"],
    deps = ["//common/codec"],
)
