"""The C library, from C and beside other libraries."""

import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from conftest import HERE

from tandem._native import TREE

LIBRARY = TREE / "lib/libtandem.so"


def tool(name):
    return f"{os.environ['TANDEM_TOOLCHAIN']}/bin/{os.uname().machine}-conda-linux-gnu-{name}"


def exported(library):
    lines = subprocess.check_output(
        [tool("nm"), "-D", "--defined-only", "--without-symbol-versions", library], text=True
    )
    return {words[2] for words in map(str.split, lines.splitlines()) if words[1] != "A"}


def test_it_exports_the_header_s_functions_and_nothing_else():
    declared = set(re.findall(r"\b(tandem_\w+)\(", (TREE / "include/tandem.h").read_text()))
    assert len(declared) > 15 and exported(LIBRARY) == declared
    assert ctypes.CDLL(str(LIBRARY)).tandem_count(None, 0) != 0


needs_cuda = pytest.mark.skipif(not os.environ["TANDEM_CUDA_PACKAGES"], reason="TANDEM_CUDA=0")


@needs_cuda
def test_the_gpu_plug_in_links_none_of_nvidia_s_libraries():
    header = subprocess.check_output(
        [tool("readelf"), "-d", TREE / "lib/libtandem_cuda.so"], text=True
    )
    needed = re.findall(r"NEEDED.*\[(.*)\]", header)
    assert "libc.so.6" in needed and not [name for name in needed if re.search("lib(cu|nv)", name)]
    assert not list(TREE.rglob("*emulat*"))


@needs_cuda
def test_the_gpu_plug_in_finds_pip_s_packages_beside_the_wheel(bare):
    packages = TREE.parent.parent.resolve() / "nvidia"
    packages.symlink_to(Path(os.environ["TANDEM_CUDA_PACKAGES"], "nvidia"))
    try:
        lines = bare.tandem("devices", CUDA_VISIBLE_DEVICES="", LD_LIBRARY_PATH="").splitlines()
    finally:
        packages.unlink()
    assert lines[-4:] == [
        f"cuBLASLt: {packages}/cu13/lib/libcublasLt.so.13",
        f"NVRTC: {packages}/cu13/lib/libnvrtc.so.13",
        f"cuDNN: {packages}/cudnn/lib/libcudnn.so.9",
        f"Fused attention: {TREE.resolve()}/lib/libtandem_sdpa.so",
    ]


def test_the_c_example_fits_its_line(bare):
    program = bare.folder / "fit"
    flags = [
        "-std=c99",
        "-Wall",
        "-Wextra",
        "-Werror",
        "-pedantic",
        f"-I{TREE}/include",
        f"-L{TREE}/lib",
        f"-Wl,-rpath,{TREE}/lib",
        "-Wl,--allow-shlib-undefined",
    ]
    subprocess.run(
        [
            tool("gcc"),
            *flags,
            HERE.parent.parent / "examples/fit_line.c",
            "-ltandem",
            "-o",
            program,
        ],
        check=True,
    )
    assert bare.tandem("launch", "--workers", 2, program) == "y = 3.00 x + 1.00\n" * 2


def test_it_trains_in_a_process_with_another_grpc_in_its_global_scope(cluster):
    """The environment's own gRPC and protobuf, which grpcio has loaded, are of other releases."""
    script = """
import ctypes, os, sys, grpc, torch, tandem
for name in ("libgrpc.so", "libprotobuf.so", "libgrpc++.so"):
    ctypes.CDLL(f"{sys.base_prefix}/lib/{name}", os.RTLD_GLOBAL)
model = torch.nn.Linear(2, 2)
with tandem.Optimizer(torch.optim.SGD(model.parameters()), model, job="both") as optimizer:
    model(torch.ones(2)).sum().backward()
    optimizer.step()
print(tandem.Client().status(optimizer.job_id).state)
"""
    assert "SUCCEEDED" in cluster.start(sys.executable, "-c", script).succeeds()
