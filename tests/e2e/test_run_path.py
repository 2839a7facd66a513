"""A C++ program finds the CUDA libraries of a pip PyTorch, which lie beside it in nvidia/*/lib."""

from pathlib import Path

import pytest
from support import BUILD, REPO

pytestmark = [pytest.mark.release, pytest.mark.tooling("cc")]

HEADERS = "cuda_runtime.h crt/host_config.h nv/target cublas_v2.h cusparse.h cusolverDn.h nccl.h"
LIBRARIES = {
    "torch/lib": "libtorch_cpu.so libc10.so libtorch_cuda.so libc10_cuda.so",
    "nvidia/nccl/lib": "libnccl.so.2",
    "nvidia/cuda_runtime/lib": "libcudart.so.12",
    "nvidia/cuda_nvrtc/lib": "libnvrtc.so.12 libnvrtc-builtins.so.12.8",
}
PROJECT = f"""
cmake_minimum_required(VERSION 3.25)
project(program C)
find_package(Threads REQUIRED)
set(RUN_TORCH ON)
set(RUN_CUDA ON)
add_link_options(-Wl,--as-needed)
include({REPO}/cmake/LibTorch.cmake)
add_executable(program program.c)
target_link_libraries(program PRIVATE deps::torch deps::cuda ${{CMAKE_DL_LIBS}})
install(TARGETS program DESTINATION bin)
"""
# cuDNN opens NVRTC by its name, and finds it only if it is loaded already.
PROGRAM = """
#include <dlfcn.h>
int libnccl(void), libcudart(void);
int main(void) {
  int loaded = RTLD_LAZY | RTLD_NOLOAD;
  if (!dlopen("libnvrtc.so.12", loaded) || !dlopen("libnvrtc-builtins.so.12.8", loaded)) return 1;
  return libnccl() + libcudart();
}
"""


def test_an_installed_program_finds_nccl_the_runtime_and_nvrtc(project):
    """The libraries are stand-ins with the names and places of the real ones."""
    site = project.tmp / "site-packages"
    headers = [f"nvidia/cuda_runtime/include/{name}" for name in HEADERS.split()]
    version = "".join(f"#define TORCH_VERSION_{part} 10\n" for part in ("MAJOR", "MINOR", "PATCH"))
    for name in [
        *headers,
        "torch/include/torch/headeronly/version.h",
        "torch/include/torch/csrc/api/include/a.h",
    ]:
        (site / name).parent.mkdir(parents=True, exist_ok=True)
        (site / name).write_text(version)
    for folder, names in LIBRARIES.items():
        (site / folder).mkdir(parents=True)
        for name in names.split():
            source = project.write(
                f"int {name.partition('.')[0].replace('-', '_')}(void) {{ return 0; }}", "lib.c"
            )
            project.call("cc", "-shared", "-fPIC", f"-Wl,-soname,{name}", "-o", site / folder / name, source)
    project.write(PROJECT, "CMakeLists.txt")
    project.write(PROGRAM, "program.c")
    cache = (BUILD / "CMakeCache.txt").read_text()
    cmake = Path(cache.partition("CMAKE_COMMAND:INTERNAL=")[2].splitlines()[0])
    project.call(cmake, "-B", "build", f"-DTORCH_ROOT={site}/torch")
    project.call(cmake, "--build", "build")
    project.call(cmake, "--install", "build", "--prefix", "installed")
    project.call("installed/bin/program")
