"""Builds a small CMake project against a libtorch, and runs it."""

import os
import re
import time
from collections.abc import Iterator
from pathlib import Path

from envdoctor.sdk.checking import Capability
from envdoctor.sdk.facts import SmokeResult, Toolchain, Unknown, known
from envdoctor.sdk.probing import Completed, Examination, facts_probe, may_use_nvidia_gpu, probe_toolchain
from envdoctor.sdk.running import is_busy, turn_on_the_gpu
from envdoctor_checks.libtorch.facts import Libtorch

_PROJECT = """\
cmake_minimum_required(VERSION 3.18)
project(smoke CXX)
find_package(Torch REQUIRED)
set(CMAKE_CXX_FLAGS "${CMAKE_CXX_FLAGS} ${TORCH_CXX_FLAGS}")
add_executable(smoke main.cpp)
target_link_libraries(smoke "${TORCH_LIBRARIES}")
set_target_properties(smoke PROPERTIES RUNTIME_OUTPUT_DIRECTORY "$<1:${CMAKE_BINARY_DIR}>")
"""
# The device is named by a std::string, so that the two sides must agree on the C++ ABI.
_SOURCE = """\
#include <ATen/ATen.h>
#include <iostream>
#include <string>

int main(int, char** arguments) {
  const at::Tensor ones = at::ones({8, 8}, at::Device(std::string(arguments[1])));
  const float sum = at::matmul(ones, ones).sum().item<float>();
  if (sum != 512) std::cerr << "error: the product sums to " << sum << ", not 512\\n";
  return sum != 512;
}
"""
_BUILD: tuple[str, str, Capability] = ("libtorch-build", "cmake", "build")
_COMPLAINT = re.compile(r"CMake Error.*\n.*|.*(?:undefined reference|\berror\b|what\(\):).*")
_DETAIL_KEPT, _OUTPUT_KEPT = 400, 1500


def deep_tests(examination: Examination) -> Iterator[SmokeResult]:
    libtorch = known(examination.result(facts_probe("libtorch")))
    if libtorch is None:
        return
    host, folder, root = examination.host, examination.scratch_folder(), libtorch.build.folder
    tools = known(examination.result(probe_toolchain)) or Toolchain()
    if isinstance(folder, Unknown):
        yield SmokeResult(*_BUILD, "skipped", folder.reason)
        return
    if obstacle := _obstacle(examination, tools, libtorch):
        yield SmokeResult(*_BUILD, "skipped", obstacle)
        return
    deadline, output = time.monotonic() + examination.timeout, os.path.join(folder, "build")
    env = {"TMPDIR": folder, "CUDA_CACHE_PATH": folder, "CCACHE_DISABLE": "1"}
    if os.name == "nt":
        env["PATH"] = os.pathsep.join((f"{root}/lib", host.environ.get("PATH", "")))

    def run(name: tuple[str, str, Capability], *command: str) -> SmokeResult:
        return _result(name, host.run(command, timeout=max(deadline - time.monotonic(), 0.01), env=env))

    Path(folder, "CMakeLists.txt").write_text(_PROJECT)
    Path(folder, "main.cpp").write_text(_SOURCE)
    cmake = tools.cmake or "cmake"
    result = run(_BUILD, cmake, "-S", folder, "-B", output, *_settings(tools, libtorch))
    if result.outcome == "passed":
        result = run(_BUILD, cmake, "--build", output, "--config", "Release")
    yield result
    on_the_gpu = libtorch.build.backend == "cuda" and may_use_nvidia_gpu(examination)
    for device in ("cpu", "cuda:0") if on_the_gpu else ("cpu",):
        if result.outcome == "passed":
            capability: Capability = "build" if device == "cpu" else "device"
            with turn_on_the_gpu(examination):
                deadline = time.monotonic() + examination.timeout
                result = run(("libtorch-run", device, capability), os.path.join(output, "smoke"), device)
            yield result


def _obstacle(examination: Examination, tools: Toolchain, libtorch: Libtorch) -> str | None:
    """Absent tooling is the checks' to report."""
    needs = {
        "cmake": tools.cmake,
        "C++ compiler": tools.cxx_compiler,
        "make or ninja": tools.ninja or examination.host.which("make") or os.name == "nt",
        "nvcc": libtorch.build.backend != "cuda" or (tools.toolkit and tools.toolkit.version),
    }
    return next((f"there is no {name}" for name, found in needs.items() if not found), None)


def _settings(tools: Toolchain, libtorch: Libtorch) -> Iterator[str]:
    yield f"-DTorch_DIR={libtorch.build.folder}/share/cmake/Torch"
    if libtorch.cxx_standard:
        yield f"-DCMAKE_CXX_STANDARD={libtorch.cxx_standard}"
    if tools.ninja and os.name != "nt":
        yield from ("-GNinja", f"-DCMAKE_MAKE_PROGRAM={tools.ninja}")
    if libtorch.build.backend == "cuda" and tools.toolkit:
        yield from (f"-DCUDA_TOOLKIT_ROOT_DIR={tools.toolkit.home}", f"-DCMAKE_CUDA_COMPILER={tools.toolkit.nvcc}")


def _result(name: tuple[str, str, Capability], done: Completed) -> SmokeResult:
    if done.failure is None:
        return SmokeResult(*name, "passed")
    if done.timed_out:
        return SmokeResult(*name, "timeout", f"it {done.failure}")
    found = _COMPLAINT.search(done.output)
    detail = " ".join(found[0].split())[-_DETAIL_KEPT:] if found else f"it {done.failure}"
    output = done.output[found.start() :][:_OUTPUT_KEPT] if found else done.output[-_OUTPUT_KEPT:]
    return SmokeResult(*name, "busy" if is_busy(detail) else "failed", detail, output)
