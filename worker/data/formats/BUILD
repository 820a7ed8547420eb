load("//tools/bazel:rules.bzl", "gtest", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "byte_reader",
    deps = [
        "//common/base:file",
        "@env//:zlib",
    ],
)

unit(
    name = "line_reader",
    deps = [
        ":byte_reader",
        "@env//:iconv",
        "@env//:protobuf",
    ],
)

unit(
    name = "column_builder",
    deps = [
        "//worker/data:scan",
        "@env//:xxhash",
    ],
)

unit(
    name = "csv_records",
    deps = [":line_reader"],
)

unit(
    name = "csv_layout",
    deps = [
        ":column_builder",
        ":csv_records",
    ],
)

unit(
    name = "csv_columns",
    deps = [":csv_layout"],
)

unit(
    name = "json_lines",
    test_deps = [
        "//common/base:process",
        "//tests/support:read_data",
    ],
    deps = [
        ":csv_columns",
        ":line_reader",
        "@env//:json",
    ],
)

unit(
    name = "array_file",
    deps = [
        ":byte_reader",
        "//kernels/ops",
        "//worker/data:byte_store",
    ],
)

unit(
    name = "picture",
    deps = [
        "//common/base:file",
        "@env//:jpeg",
        "@env//:png",
    ],
)

cc_library(
    name = "readers",
    srcs = [
        "arrays.cc",
        "cifar.cc",
        "criteo.cc",
        "csv.cc",
        "images.cc",
        "libsvm.cc",
        "text.cc",
        "token_ids.cc",
    ],
    hdrs = ["readers.h"],
    copts = ["-O3"],
    deps = [
        ":array_file",
        ":csv_columns",
        ":json_lines",
        ":picture",
        "//common/schema",
        "//worker/data:utf8",
    ],
)

unit(
    name = "detect",
    deps = [
        ":readers",
        "//common/placement:plan",
    ],
)

gtest(
    name = "csv_test",
    deps = ["//tests/support:read_data"],
)

gtest(
    name = "libsvm_test",
    deps = ["//tests/support:read_data"],
)

gtest(
    name = "text_test",
    deps = ["//tests/support:read_data"],
)

gtest(
    name = "token_ids_test",
    deps = ["//tests/support:read_data"],
)

gtest(
    name = "arrays_test",
    deps = [
        "//tests/support:read_data",
        "//tests/support:toy_data",
    ],
)

gtest(
    name = "images_test",
    deps = [
        "//tests/support:read_data",
        "@env//:jpeg",
        "@env//:png",
    ],
)

gtest(
    name = "keys_test",
    deps = ["//tests/support:read_data"],
)
