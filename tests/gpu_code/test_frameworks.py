import json
import subprocess
import sys
from pathlib import Path

import numpy
import pytest

from envdoctor.model.fact import Unknown
from envdoctor.model.python import Interpreter
from envdoctor.model.smoke import SmokeResult
from envdoctor.plugin import Probe
from envdoctor.probes.packs import facts_probe, smoke_probe
from envdoctor.probes.smoke import run_smoke_tests
from envdoctor_checks.frameworks import PACK
from support.environments import fake_environment
from support.frameworks import SUFFIX, commands, findings, kinds, run
from support.gpu_libraries import fatbin
from support.nvidia_stand_in import A100, simulated_machine
from support.probing import run_probe, write_files
from support.real_environments import private_environment
from support.shared_libraries import build_library

ID = "framework-cuda-mismatch"
CUDA_12 = ("libcublas.so.12", "libcudart.so.12", "libcudnn.so.9")
ARCHS = "sm_70 sm_80 compute_80"


def add_onnxruntime(env, libraries, version, needs, archs=ARCHS, ptx="8.2", **options):
    provider = libraries.make(fatbin(archs, ptx), needs=needs, **options)
    env.add("onnxruntime-gpu", version, files={"onnxruntime/capi/libonnxruntime_providers_cuda.so": provider})


def add_ctranslate2(env, libraries, version, needs=()):
    library = libraries.make(fatbin(ARCHS, "8.2"), needs=needs)
    env.add("ctranslate2", version, files={"ctranslate2.libs/libctranslate2-d3638643.so.4": library})


def add_tensorflow(env, libraries, cudnn):
    runpath = ":".join(f"$ORIGIN/../nvidia/{name}/lib" for name in ("cudnn", "cublas", "cuda_runtime"))
    files = {"tensorflow/libtensorflow_framework.so.2": libraries.make(fatbin(ARCHS, "8.3"), runpath=runpath)}
    env.add("tensorflow", "2.18.0", [f"nvidia-cudnn-cu12 =={cudnn} ; extra == 'and-cuda'"], files)


def test_onnxruntime_for_cuda_11_is_moved_to_the_nearest_release_for_torchs(env, libraries):
    add_onnxruntime(env, libraries, "1.18.1", ["libcublas.so.11", "libcudnn.so.8"], ptx="7.8")
    (finding,) = findings(env, "onnxruntime-gpu")
    assert kinds([finding]) == [("error", ID)]
    assert finding["title"] == "onnxruntime-gpu 1.18.1 will run on the CPU: it needs CUDA 11 and cuDNN 8"
    assert "torch 2.5.1+cu124 needs libcudnn.so.9, from nvidia-cudnn-cu12 9.1.0.70" in finding["evidence"]
    pin = "1.19.2" if sys.version_info < (3, 13) else "1.2"
    assert f"onnxruntime-gpu=={pin}" in run(env, "fix", "--format", "sh").stdout
    assert findings(env, "onnxruntime-gpu", gpu=None) == []


def test_libraries_that_only_torch_finds_are_a_note(env, libraries):
    add_onnxruntime(env, libraries, "1.19.2", CUDA_12)
    assert kinds(findings(env, "onnxruntime-gpu")) == [("info", ID)]


@pytest.mark.any_gpu
def test_a_library_in_a_wheel_that_nothing_loads_is_a_warning_that_its_fix_removes(env, libraries):
    add_onnxruntime(env, libraries, "1.22.0", [*CUDA_12, "libnvrtc.so.12"])
    folder = f"{env.site}/nvidia/cuda_nvrtc/lib"
    (finding,) = findings(env, "onnxruntime-gpu")
    assert (finding["severity"], commands(finding)) == ("warning", f"export LD_LIBRARY_PATH={folder}")
    assert kinds(findings(env, "onnxruntime-gpu", variables={"LD_LIBRARY_PATH": folder})) == [("info", ID)]


def test_a_function_of_a_later_cuda_is_missed(env, libraries, tmp_path):
    later = build_library(tmp_path / "libcudart.so.12", versions={"libcudart.so.12": ["cudaLibraryLoadData"]})
    add_onnxruntime(env, libraries, "1.26.0", [later], calls=["cudaLibraryLoadData"])
    (finding,) = findings(env, "onnxruntime-gpu")
    assert finding["evidence"] == ["libcudart.so.12 12.4.127 lacks cudaLibraryLoadData"]


def test_a_framework_without_code_for_the_gpu_gets_a_release_that_has_it(env, libraries):
    add_onnxruntime(env, libraries, "1.30.0", CUDA_12, archs="sm_75 sm_80")
    finding = findings(env, "onnxruntime-gpu", gpu="V100")[0]
    assert kinds([finding]) == [("error", "gpu-arch-unsupported")]
    assert "onnxruntime-gpu==1.2" in commands(finding)


def test_cupy_for_another_cuda_is_replaced(env, libraries):
    files = {
        f"cupy/cuda/cub{SUFFIX}": libraries.make(fatbin(ARCHS, "7.8")),
        f"cupy_backends/cuda/libs/cublas{SUFFIX}": libraries.make(needs=["libcublas.so.11"]),
    }
    env.add("cupy-cuda11x", "13.3.0", files=files)
    (finding,) = findings(env, "cupy-cuda11x")
    assert finding["evidence"][0] == "it will not find libcublas.so.11, libnvrtc.so.11.2"
    if sys.version_info < (3, 14):
        assert "cupy-cuda12x==13.6.0" in commands(finding)


def test_jax_for_another_cuda_is_replaced_with_both_its_distributions(env, libraries):
    versions = libraries.make(fatbin("sm_80", "9.0"), needs=["libcudart.so.13"])
    env.add("jax-cuda13-plugin", "0.7.2", files={"jax_cuda13_plugin/_versions.so": versions})
    env.add("jax-cuda13-pjrt", "0.7.2")
    (finding,) = findings(env, "jax-cuda13-plugin", driver="580")
    if sys.version_info < (3, 13):
        assert "jax-cuda13-plugin jax-cuda13-pjrt" in commands(finding)
        assert "jax-cuda12-plugin==0.4.38" in commands(finding)


def test_ctranslate2_is_named_for_the_cudnn_whose_parts_it_lacks(env, libraries):
    add_ctranslate2(env, libraries, "4.4.0", ["libcudnn-463fd6d5.so.8.9.7"])
    (finding,) = findings(env, "ctranslate2")
    assert finding["title"] == "ctranslate2 4.4.0 will fail on the GPU: it needs cuDNN 8"
    assert commands(finding).endswith("ctranslate2==4.6.3")


def test_beside_a_torch_for_the_cpu_a_wheel_that_serves_both_only_warns(tmp_path, libraries):
    env = fake_environment(tmp_path, "2.5.1+cpu")
    add_ctranslate2(env, libraries, "4.6.3")
    (finding,) = findings(env, "ctranslate2")
    assert finding["severity"] == "warning"
    assert "nvidia-cublas-cu12==12.8.4.1 ; export LD_LIBRARY_PATH=" in commands(finding)


@pytest.mark.parametrize(("cudnn", "expected"), [("9.3.0.75", "error"), ("9.1.0.70", None), ("8.9.7.29", "warning")])
def test_tensorflow_fails_with_an_older_cudnn_and_falls_back_without_its_own(env, libraries, cudnn, expected):
    add_tensorflow(env, libraries, cudnn)
    found = findings(env, "tensorflow")
    assert kinds(found) == ([(expected, ID)] if expected else [])
    if expected == "error":
        assert "torch==2.9.1" in commands(found[0])


def test_a_build_for_the_cpu_is_a_warning_unless_a_package_asks_for_it(env):
    env.add("onnxruntime", "1.23.2")
    assert kinds(findings(env, "onnxruntime")) == [("warning", ID)]
    script = run(env, "fix", "--format", "sh").stdout
    assert not [line for line in script.splitlines() if "onnxruntime" in line and not line.startswith("#")]
    env.add("chromadb", "1.0", ["onnxruntime"])
    assert kinds(findings(env, "onnxruntime")) == [("info", ID)]


def test_gpu_code_that_is_unknown_is_not_taken_for_a_build_for_the_cpu(env, monkeypatch):
    env.add("jaxlib", "0.6.2")
    unread = Unknown("it was not read")
    monkeypatch.setattr("envdoctor_checks.frameworks.probe.probe_gpu_code", Probe("gpu_code", lambda _: unread))
    assert run_probe(facts_probe("frameworks"), {}, Interpreter("3.12.7", sys_path=(str(env.site),))) == unread


def test_frameworks_say_nothing_of_another_vendors_machine(env, libraries):
    add_ctranslate2(env, libraries, "4.4.0", ["libcudnn-463fd6d5.so.8.9.7"])
    assert findings(env, "ctranslate2", gpu="MI300X", driver=None) == []


def smoke(framework, python, environ, serves_cpu=False):
    arguments = {"package": framework, "framework": framework, "after_torch": False, "serves_cpu": serves_cpu}
    first = ("framework", framework, "device")
    probe = Probe("smoke", lambda each: run_smoke_tests(each, PACK.path("payload.py"), arguments, first))
    (result,) = run_probe(probe, environ, executable=python)
    return result.outcome, result.detail


STAND_IN = """
import os, numpy
class InferenceSession:
    def __init__(self, model, providers): pass
    def run(self, outputs, inputs): return [inputs["x"] * inputs["w"]]
    def get_providers(self): return [os.environ["PROVIDER"]]
"""
JAX_ON_THE_CPU = """
from types import SimpleNamespace
lax = SimpleNamespace(conv=lambda *_: SimpleNamespace(devices=lambda: ["TFRT_CPU_0"], sum=lambda: 4))
"""


@pytest.mark.parametrize(
    ("provider", "serves_cpu", "outcome"),
    [("CUDA", False, "passed"), ("CPU", False, "failed"), ("CPU", True, "skipped")],
)
def test_the_smoke_test_says_which_device_ran_it(tmp_path, provider, serves_cpu, outcome):
    write_files(tmp_path, {"onnxruntime.py": STAND_IN})
    environ = {"PYTHONPATH": tmp_path, "PROVIDER": f"{provider}ExecutionProvider"}
    result, detail = smoke("onnxruntime", sys.executable, environ, serves_cpu)
    assert result == outcome
    assert detail.endswith(f"ran on {provider}ExecutionProvider")


def test_a_plugin_that_jax_left_behind_is_no_failure():
    assert smoke("uninstalled_jax", sys.executable, {}) == ("skipped", "uninstalled_jax itself is not installed")


@pytest.mark.parametrize(
    ("variables", "outcome"),
    [({"JAX_PLATFORMS": "cpu"}, "skipped"), ({"JAX_PLATFORM_NAME": "cpu"}, "skipped"), ({}, "failed")],
)
def test_a_jax_that_is_kept_on_the_cpu_has_not_fallen_back(tmp_path, variables, outcome):
    write_files(tmp_path, {"jax.py": JAX_ON_THE_CPU})
    result, detail = smoke("jax", sys.executable, {"PYTHONPATH": tmp_path, **variables})
    assert result == outcome
    assert "the CPU" in detail


@pytest.mark.parametrize(("first_gpu", "is_tested"), [("passed", True), ("busy", False)])
def test_a_framework_is_not_blamed_for_a_first_gpu_that_is_full(tmp_path, libraries, first_gpu, is_tested):
    env = fake_environment(tmp_path)
    add_onnxruntime(env, libraries, "1.19.2", CUDA_12)
    machine = simulated_machine(tmp_path / "machine", [A100, A100])
    matmuls = [SmokeResult("matmul", f"cuda:{at}", "device", each) for at, each in enumerate((first_gpu, "passed"))]
    python = Interpreter("3.12.7", sys_path=(str(env.site),), modules={"torch": str(env.site / "torch")})
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("envdoctor.probes.smoke.smoke_torch", Probe("torch", lambda _: matmuls))
        results = run_probe(smoke_probe("frameworks", "tests"), machine, python)
    assert bool(results) == is_tested


def test_on_a_machine_with_a_gpu_the_fall_back_is_observed_and_joins_its_cause(tmp_path, libraries):
    env = fake_environment(tmp_path, torch=None)
    add_onnxruntime(env, libraries, "1.18.1", ["libcublas.so.11"], ptx="7.8")
    write_files(env.site, {"onnxruntime/__init__.py": STAND_IN})
    for folder in Path(numpy.__file__).parents[1].glob("numpy*"):
        (env.site / folder.name).symlink_to(folder)
    machine = simulated_machine(tmp_path / "machine", [A100])
    command = [sys.executable, "-m", "envdoctor", "check", "--format", "json", "--python", env.python]
    environ = {**machine, "PROVIDER": "CPUExecutionProvider"}
    report = json.loads(subprocess.run(command, env=environ, cwd=tmp_path, capture_output=True).stdout)
    (finding,) = (each for each in report["findings"] if "onnxruntime-gpu" in each["packages"])
    assert (finding["id"], finding["basis"]) == (ID, "observed")
    assert finding["evidence"][-1].endswith("it fell back to the CPU, and ran on CPUExecutionProvider")


@pytest.mark.heavy
@pytest.mark.parametrize("pin", ["onnxruntime==1.23.2", "ctranslate2==4.6.3", "jax==0.4.38"])
def test_real_frameworks_do_the_work_on_the_cpu(tmp_path, pin):
    env = private_environment(tmp_path, pin, dependencies=True)
    outcome, detail = smoke(pin.partition("==")[0], env.python, {"CUDA_VISIBLE_DEVICES": ""})
    assert outcome == "failed"
    assert "it fell back to the CPU" in detail
