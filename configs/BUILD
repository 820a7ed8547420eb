filegroup(
    name = "configs",
    srcs = glob(["**/*.txtpb"]),
    visibility = ["//:top"],
)
