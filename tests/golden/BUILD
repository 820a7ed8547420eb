load("//tools/bazel:rules.bzl", "gtest")

gtest(
    name = "golden_test",
    data = glob([
        "*.csv",
        "model_*.safetensors",
        "state_*/**",
    ]),
    deps = [
        "//common/layout",
        "//proto:record",
        "//tests/support:cluster",
    ],
)

gtest(
    name = "models_test",
    data = glob(["pytorch/*"]),
    deps = [
        "//kernels/cpu:cpu_device",
        "//kernels/reference:strict_device",
        "//tests/support:expect",
        "//worker/models:weights",
        "//worker/models:zoo",
        "//worker/train:loss_tracker",
    ],
)

exports_files(["pytorch/gpt.safetensors"])
