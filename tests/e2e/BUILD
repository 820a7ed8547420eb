load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "run_test",
    data = ["//configs"],
    deps = [
        "//tests/support:programs",
        "//tests/support:reference_mlp",
        "//tests/support:toy_data",
        "//worker/data",
    ],
)

gtest(
    name = "daemons_test",
    deps = [
        "//common/layout",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "faults_test",
    deps = [
        "//common/base",
        "//proto:services",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "stragglers_test",
    deps = ["//tests/support:cluster"],
)

gtest(
    name = "checkpoints_test",
    deps = ["//tests/support:cluster"],
)

gtest(
    name = "stops_test",
    deps = [
        "//common/checkpoint",
        "//common/layout",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "s3_test",
    deps = ["//tests/support:s3_cluster"],
)

gtest(
    name = "s3_inputs_test",
    deps = ["//tests/support:s3_cluster"],
)

gtest(
    name = "s3_faults_test",
    size = "large",
    deps = [
        "//tests/support:faulty_proxy",
        "//tests/support:s3_cluster",
    ],
)

gtest(
    name = "s3_settings_test",
    deps = [
        "//tests/support:faulty_proxy",
        "//tests/support:s3_cluster",
    ],
)

gtest(
    name = "hosts_test",
    deps = [
        "//common/layout",
        "//tests/support:cluster",
        "//tools/bench/cluster",
    ],
)

gtest(
    name = "downloads_test",
    data = [
        "//configs",
        "//tools:toolchain.sh",
    ],
    deps = [
        "//tests/support:programs",
        "//worker/data",
    ],
)

gtest(
    name = "fashion_test",
    data = ["//configs"],
    tags = [
        "exclusive",
        "long",
    ],
    deps = ["//tests/support:programs"],
)

gtest(
    name = "zoo_test",
    data = [
        "//configs",
        "//tests/golden:pytorch/gpt.safetensors",
    ],
    deps = [
        "//tests/support:programs",
        "//tests/support:toy_data",
    ],
)

gtest(
    name = "ranking_test",
    data = ["//configs"],
    deps = [
        "//tests/support:programs",
        "//worker/data",
    ],
)

gtest(
    name = "tables_test",
    timeout = "long",
    deps = [
        "//kernels/cpu:cpu_device",
        "//tests/support:cluster",
        "//tests/support:reference_deepfm",
        "//worker/data",
        "//worker/learner",
    ],
)

gtest(
    name = "plans_test",
    deps = [
        "//common/placement",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "security_test",
    deps = [
        "//tests/support:secure_cluster",
    ],
)

gtest(
    name = "access_rules_test",
    data = ["//:docs/security.md"],
    deps = ["//tests/support:secure_cluster"],
)

gtest(
    name = "enrolment_test",
    deps = ["//tests/support:secure_cluster"],
)

gtest(
    name = "uploads_test",
    deps = ["//tests/support:secure_cluster"],
)

gtest(
    name = "limits_test",
    deps = [
        "//common/base",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "c_api_test",
    deps = [
        "//tests/support:cluster",
        "//worker/external",
    ],
)
