load("//tools/bazel:rules.bzl", "unit")

package(default_visibility = ["//:worker_and_above"])

unit(
    name = "mlp",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:linear_stack",
    ],
)

unit(
    name = "cnn",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:image_layers",
        "//worker/nn:linear",
    ],
)

unit(
    name = "resnet",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:batch_norm",
        "//worker/nn:linear",
    ],
)

unit(
    name = "gpt",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:attention",
        "//worker/nn:layer_norm",
        "//worker/nn:linear",
        "//worker/nn:tied_classifier",
    ],
)

unit(
    name = "zoo",
    deps = [
        ":cnn",
        ":factorization",
        ":gpt",
        ":mlp",
        ":resnet",
        "//common/base:status",
        "//common/placement:plan",
    ],
)

unit(
    name = "weights",
    deps = [
        "//common/checkpoint:safetensors",
        "//kernels:transfer",
    ],
)

unit(
    name = "factorization",
    deps = [
        "//proto:job",
        "//worker/data:dataset",
        "//worker/nn:linear_stack",
    ],
)
