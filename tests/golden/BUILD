load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "golden_test",
    data = glob([
        "*.csv",
        "model_*.safetensors",
        "pictures_*/**",
        "state_*/**",
    ]),
    deps = [
        "//common/layout",
        "//proto",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "upgrade_test",
    data = glob([
        "access_register_*.pb",
        "certificates_*/*",
        "state_checkpoint_v1/**",
    ]) + ["checkpoint_v1_rows.csv"],
    deps = ["//tests/support:secure_cluster"],
)

gtest(
    name = "models_test",
    data = glob(["pytorch/*"]),
    deps = [
        "//kernels/cpu:cpu_device",
        "//kernels/reference:strict_device",
        "//tests/support:expect",
        "//worker/learner",
        "//worker/models",
    ],
)

gtest(
    name = "muon_test",
    data = ["pytorch/muon.safetensors"],
    deps = [
        "//common/optim",
        "//kernels/cpu:cpu_device",
        "//tests/support:expect",
        "//worker/learner",
        "//worker/models",
    ],
)

exports_files(["pytorch/gpt.safetensors"])
