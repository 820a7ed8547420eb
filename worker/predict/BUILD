# Evaluates a stored model, and predicts with it.
load("//tools/bazel:rules.bzl", "merged_library")

package(default_visibility = ["//:worker_and_above"])

merged_library(
    name = "predict",
    deps = ["//worker/learner"],
)
