cc_library(
    name = "ops",
    hdrs = glob(["*.h"]),
    visibility = ["//:kernels_and_above"],
)
