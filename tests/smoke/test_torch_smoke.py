"""The real CPU torch, which a `sitecustomize` dresses up with GPUs where a test needs them."""

import os

import pytest

from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.nvidia import Nvidia
from envdoctor.model.python import Interpreter
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.toolchain import Compiler, Toolchain, Toolkit
from envdoctor.plugin import Probe
from envdoctor.probes import smoke as smoke_runner
from envdoctor.probes.packs import smoke_torch
from envdoctor.sdk import probing
from envdoctor_checks.torch import smoke as torch_smoke
from envdoctor_checks.torch.smoke import smoke_compile, smoke_extension
from support.cli import clean_environment
from support.probing import run_probe, write_files

PYTHON = Interpreter("3.12.7", modules={"torch": "torch"})
H100 = Gpu("H100", arch="sm_90")
EAGER = ("matmul", "convolution", "backward")
SIX_GPUS = """
import os, torch
torch.version.cuda = "12.4"
torch.cuda.init = lambda: None
torch.cuda.device_count = lambda: 6
torch.cuda.mem_get_info = lambda index: (20 * 2**20 if index >= 4 else 2**36, 2**36)
torch.cuda.get_device_name = lambda index: "H100"
real_to = torch.Tensor.to

def to(tensor, device, dtype):
    if device == "cuda:1":
        raise RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable")
    if device == "cuda:2" and tensor.shape == (64, 64):
        os.abort()
    if device == "cuda:4" and tensor.dim() == 4:
        raise RuntimeError("GET was unable to find an engine to execute this computation")
    if device == "cuda:5":
        raise RuntimeError("CUDA error: no kernel image is available for execution on the device")
    # cuda:0 rounds as TF32 does.
    tensor = {"cuda:0": tensor.half(), "cuda:3": tensor * float("nan")}.get(device, tensor)
    return real_to(tensor, dtype)

torch.Tensor.to = to
"""
CANNOT_INITIALISE = """
import types, warnings
__version__ = "2.5.1+cu124"
version = types.SimpleNamespace(cuda="12.4")
ones = lambda size: types.SimpleNamespace(add=abs)

class cuda:
    def is_available():
        warnings.warn("CUDA initialization: Error 802: system not yet initialized")
    def init():
        raise RuntimeError("No CUDA GPUs are available")
"""


@pytest.fixture
def given(monkeypatch):
    def replace_probes(**facts):
        for name, fact in facts.items():
            user = {"smoke_torch": smoke_runner, "probe_nvidia": probing}.get(name, torch_smoke)
            monkeypatch.setattr(user, name, Probe(name, lambda _, fact=fact: fact))

    return replace_probes


def smoke(probe=smoke_torch, env=None, **options):
    results = run_probe(probe, clean_environment(env), PYTHON, **options)
    by_key = {result.key: result for result in results}
    assert len(by_key) == len(results), "a test ran twice"
    return by_key


def outcomes(results, device):
    return [results[f"{test}:{device}"].outcome for test in EAGER]


def test_without_torch_nothing_runs():
    assert run_probe(smoke_torch, {}) == run_probe(smoke_extension, {}) == ()


@pytest.mark.slow
def test_each_gpu_is_judged_alone_even_after_a_crash(tmp_path, given):
    given(probe_nvidia=Nvidia("560.35.03", (H100,) * 6))
    write_files(tmp_path, {"sitecustomize.py": SIX_GPUS})
    results = smoke(env={"PYTHONPATH": tmp_path})
    assert outcomes(results, "cuda:0") == ["passed"] * 3
    assert outcomes(results, "cuda:1") == ["busy"] * 3
    assert outcomes(results, "cuda:2") == ["failed", "passed", "passed"]
    assert outcomes(results, "cuda:3") == ["failed"] * 3
    assert outcomes(results, "cuda:4") == ["passed", "busy", "busy"]
    assert outcomes(results, "cuda:5") == ["failed"] * 3
    assert "SIGABRT" in results["matmul:cuda:2"].detail
    assert "wrong result" in results["matmul:cuda:3"].detail


def test_with_a_target_the_tests_run_on_the_cpu_and_write_nothing(tmp_path, given):
    given(probe_nvidia=Nvidia())
    results = smoke(env={"HOME": tmp_path}, target=Target((H100,)))
    assert {result.outcome for result in results.values()} == {"passed"}
    assert list(results)[:3] == ["import:torch", "numpy:round-trip", "backends:distributed"]
    assert all(words in results["backward:cpu"].detail for words in ("on the CPU", "target", "tolerance"))
    assert os.listdir(tmp_path) == []


@pytest.fixture
def unusable(tmp_path, given):
    def run(nvidia, source=CANNOT_INITIALISE, **options):
        given(probe_nvidia=nvidia)
        write_files(tmp_path, {"torch.py": source, "numpy.py": ""})
        return smoke(env={"PYTHONPATH": tmp_path}, **options)

    return run


def test_a_gpu_that_torch_cannot_use_fails_in_torchs_words(unusable):
    result = unusable(Nvidia("560.35.03", (H100,)))["devices:cuda"]
    assert result.outcome == "failed"
    assert "Error 802" in result.detail


@pytest.mark.parametrize("gpus", [(), (Gpu("H100", visible=False),)])
def test_no_visible_gpu_is_no_failure(unusable, gpus):
    assert unusable(Nvidia("560.35.03", gpus))["devices:cuda"].outcome == "skipped"


@pytest.mark.parametrize(("hung", "target"), [(True, None), (False, Target((H100,)))])
def test_the_driver_is_left_alone(unusable, hung, target):
    results = unusable(Nvidia("560.35.03", (H100,), hung=hung), target=target)
    assert "devices:cuda" not in results
    assert results["backward:cpu"].outcome == "skipped"


def test_a_failed_import_is_the_only_result(unusable):
    [result] = unusable(Nvidia(), "raise ImportError('libcudnn.so.9')").values()
    assert (result.key, result.outcome, result.detail) == ("import:torch", "failed", "ImportError: libcudnn.so.9")


@pytest.mark.parametrize(
    ("tools", "reason"),
    [({"cxx_compiler": None}, "no C++ compiler"), ({"ninja": None}, "ninja"), ({}, "nvcc 13.0 cannot build")],
)
def test_absent_tooling_skips_the_build(tmp_path, given, tools, reason):
    complete = {"toolkit": Toolkit("13.0"), "cxx_compiler": Compiler("gcc"), "ninja": "ninja"}
    given(
        probe_nvidia=Nvidia(),
        probe_torch=Torch("2.5.1+cu124", "cuda", "12.4"),
        probe_toolchain=Toolchain(**complete | tools),
        smoke_torch=(SmokeResult("matmul", "cpu", "device", "passed"),),
    )
    write_files(tmp_path, {"sitecustomize.py": "import sys; sys.modules['setuptools'] = None"})
    results = smoke(smoke_extension, {"PYTHONPATH": tmp_path})
    assert [result.outcome for result in results.values()] == ["skipped", "skipped"]
    assert reason in results["build-extension:cuda"].detail


@pytest.mark.parametrize(("version", "outcome"), [("2.6.0", "skipped"), ("2.10.0", "failed")])
def test_torch_compile_is_tried_on_metal_only_where_torch_supports_it(tmp_path, given, version, outcome):
    given(
        probe_nvidia=Nvidia(),
        probe_toolchain=Toolchain(c_compiler=Compiler("clang")),
        smoke_torch=(SmokeResult("matmul", "mps", "device", "passed"),),
    )
    write_files(tmp_path, {"torch.py": f"__version__ = {version!r}; compile = None"})
    assert smoke(smoke_compile, {"PYTHONPATH": tmp_path})["torch-compile:mps"].outcome == outcome


@pytest.mark.heavy
@pytest.mark.parametrize("probe", [smoke_compile, smoke_extension], ids=lambda probe: probe.name)
def test_the_slow_tests_really_compile_without_a_home(probe):
    first = next(iter(smoke(probe, {"HOME": None}).values()))
    assert first.outcome == "passed", first


@pytest.mark.gpu
@pytest.mark.parametrize("probe", [smoke_torch, smoke_compile], ids=lambda probe: probe.name)
def test_on_a_real_gpu(probe):
    if pytest.importorskip("torch").version.cuda is None:
        pytest.skip("needs a CUDA build of torch")
    assert {result.outcome for result in smoke(probe).values() if result.subject == "cuda:0"} == {"passed"}
