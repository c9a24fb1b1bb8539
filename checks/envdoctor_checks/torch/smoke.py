"""Smoke tests of torch and its companions: the quick ones in one child, and each slow one in a child of its own."""

import os

from envdoctor.sdk.checking import Capability
from envdoctor.sdk.facts import SmokeResult, Toolchain, Toolkit, Unknown, known
from envdoctor.sdk.probing import (
    Examination,
    facts_probe,
    installed_packages,
    nvidia_here,
    probe,
    probe_extensions,
    probe_toolchain,
    probe_torch,
)
from envdoctor.sdk.running import run_smoke_tests, working_device
from envdoctor.sdk.tables import catalogue
from envdoctor.sdk.versions import release
from envdoctor_checks.torch import PACK
from envdoctor_checks.triton.probe import as_if_activated

_QUICK_TESTS = PACK.path("payloads", "torch_smoke.py")
_HUNG = "the GPU driver did not answer in time"
_IMPORT_TORCH: tuple[str, str, Capability] = ("import", "torch", "import")
# These have tests that load their libraries, but for deepspeed, whose import may start a runtime.
_NOT_LOADED_ALONE = ("torchvision", "torchaudio", "torchcodec", "xformers", "deepspeed")


def tests(examination: Examination) -> tuple[SmokeResult, ...]:
    if "torch" not in examination.python.modules:
        return ()
    nvidia = nvidia_here(examination)
    arguments = {
        "nvidia_gpus": len(nvidia.visible_gpus),
        "has_amd_gpu": bool((rocm := known(examination.result(facts_probe("rocm")))) and rocm.offers_a_gpu),
        "cpu_only": "the target is another machine" if examination.target else _HUNG if nvidia.hung else None,
        "avoid_driver": _avoids_driver(examination),
        "contain": "hook",
    }
    examination.start(_smoke_loads)
    results = run_smoke_tests(examination, _QUICK_TESTS, arguments, _IMPORT_TORCH)
    return results + (known(examination.result(_smoke_loads)) or ())


def deep_tests(examination: Examination) -> tuple[SmokeResult, ...]:
    examination.start(smoke_extension)
    return (known(examination.result(smoke_compile)) or ()) + (known(examination.result(smoke_extension)) or ())


@probe("smoke-loads")
def _smoke_loads(examination: Examination) -> tuple[SmokeResult, ...]:
    """Puts each prediction that a library will not load to the test, for packages that have no test of their own."""
    if not any(_may_load_alone(each.name) for each in installed_packages(examination).requiring("torch")):
        return ()
    extensions = known(examination.result(probe_extensions))
    libraries = {
        each.name: each.unlinkable.library
        for each in (extensions.packages if extensions else ())
        if each.unlinkable and not each.optional and _may_load_alone(each.name)
    }
    if not libraries:
        return ()
    results = run_smoke_tests(examination, _QUICK_TESTS, {"libraries": libraries, "contain": "hook"}, _IMPORT_TORCH)
    return tuple(result for result in results if result.test == "load")


def _may_load_alone(name: str) -> bool:
    return name not in _NOT_LOADED_ALONE and not catalogue.matches("starts_a_runtime", name)


@probe("smoke-compile")
def smoke_compile(examination: Examination) -> tuple[SmokeResult, ...]:
    device = working_device(examination)
    if device is None:
        return ()
    obstacle = _obstacle(examination, needs_cxx=device == "cpu")
    # One compile thread starts no pool of workers.
    env = {"TORCHINDUCTOR_COMPILE_THREADS": "1"} | as_if_activated(examination)
    return _run_slow(examination, ("torch-compile", device, "compile"), device, obstacle, env)


@probe("smoke-extension")
def smoke_extension(examination: Examination) -> tuple[SmokeResult, ...]:
    device = working_device(examination)
    if device is None:
        return ()
    toolchain, torch = known(examination.result(probe_toolchain)) or Toolchain(), known(examination.result(probe_torch))
    obstacle = _obstacle(examination, needs_cxx=True) or (None if toolchain.ninja else "ninja is not installed")
    # ninja may lie beside the interpreter, in an environment that is not activated.
    folders = (examination.host.environ.get("PATH", os.defpath), os.path.dirname(toolchain.ninja or ""))
    env = {"PATH": os.pathsep.join(folders)}
    results = _run_slow(examination, ("build-extension", "cpp", "build"), device, obstacle, env)
    if torch and torch.backend == "cuda":
        obstacle = obstacle or _toolkit_obstacle(toolchain.toolkit, torch.cuda)
        results += _run_slow(examination, ("build-extension", "cuda", "build"), device, obstacle, env)
    return results


def _avoids_driver(examination: Examination) -> bool:
    nvidia = nvidia_here(examination)
    return nvidia.hung or bool(examination.target and nvidia.driver)


def _obstacle(examination: Examination, *, needs_cxx: bool) -> str | None:
    """Why compiling is not worth trying. Absent tooling is the checks' to report, at their own severity."""
    if nvidia_here(examination).hung:
        return _HUNG
    tools = examination.result(probe_toolchain)
    if isinstance(tools, Unknown):
        return tools.reason
    if isinstance(scratch := examination.scratch_folder(), Unknown):
        return scratch.reason
    if not (tools.cxx_compiler if needs_cxx else tools.c_compiler):
        return f"there is no {'C++' if needs_cxx else 'C'} compiler"
    return "Python.h is not installed" if examination.python.has_headers is False else None


def _toolkit_obstacle(toolkit: Toolkit | None, cuda: str | None) -> str | None:
    if toolkit is None or toolkit.version is None:
        return "nvcc did not give its version in time" if toolkit and toolkit.timed_out else "there is no nvcc"
    if release(toolkit.version)[:1] != release(cuda)[:1]:
        return f"nvcc {toolkit.version} cannot build for torch's CUDA {cuda}"
    return "the folder that torch takes for the toolkit has no CUDA headers" if toolkit.has_headers is False else None


def _run_slow(
    examination: Examination, name: tuple[str, str, Capability], device: str, obstacle: str | None, env: dict[str, str]
) -> tuple[SmokeResult, ...]:
    if obstacle:
        return (SmokeResult(*name, "skipped", obstacle),)
    arguments = {"test": name[0], "subject": name[1], "device": device, "avoid_driver": _avoids_driver(examination)}
    return run_smoke_tests(examination, PACK.path("payloads", "torch_builds.py"), arguments, name, env)
