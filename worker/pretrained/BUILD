# Language models in the layout of Hugging Face's transformers: their settings, their text, and
# exports in that layout.
load("//tools/bazel:rules.bzl", "merged_library", "unit_tests")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "pretrained",
    deps = [
        "//common/checkpoint",
        "//kernels/cpu:cpu_device",
        "//worker/chat",
        "//worker/hub",
        "//worker/tokenizer",
    ],
)

unit_tests(
    name = "tests",
    deps = [
        ":pretrained",
        "//tests/support:expect",
    ],
)
