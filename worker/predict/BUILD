# Evaluates a stored model, and predicts with it.
load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "predictor",
    deps = [
        "//common/schema:objective",
        "//worker/device:prepare_device",
        "//worker/models:weights",
        "//worker/models:zoo",
        "//worker/sync/table:local_rows",
        "//worker/train:loss_tracker",
        "@env//:spdlog",
    ],
)
