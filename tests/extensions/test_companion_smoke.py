"""The real CPU torch, with small packages in place of its companions."""

import subprocess
import sysconfig

import pytest

from envdoctor.model.python import Interpreter
from envdoctor.probes.packs import smoke_torch
from support.cli import clean_environment, run_envdoctor
from support.environments import FakeEnvironment
from support.probing import run_probe, write_files

STAND_INS = {
    "torchvision/__init__.py": "import types\nops = types.SimpleNamespace(nms=lambda boxes, *_: boxes[:, 0])",
    "torchaudio/__init__.py": "import os\nos.abort()",
    "torchcodec/left-behind.txt": "",
    "xformers/__init__.py": "raise RuntimeError('Found no NVIDIA driver on your system')",
    "flash_attn/__init__.py": "raise ImportError('flash_attn_2_cuda.so: undefined symbol: _ZN3c105ErrorC2E')",
    "bitsandbytes/__init__.py": "",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("companions")
    write_files(folder, STAND_INS)
    python = Interpreter("3.12.7", modules={"torch": "torch"})
    results = run_probe(smoke_torch, clean_environment({"PYTHONPATH": folder}), python)
    return {result.key: result.outcome for result in results}


@pytest.mark.parametrize(
    ("name", "imported", "operated"),
    [
        ("torchvision", "passed", "failed"),
        ("torchaudio", "failed", None),
        ("torchcodec", None, None),
        ("xformers", "skipped", None),
        ("flash-attn", "failed", None),
        ("bitsandbytes", "passed", "skipped"),
    ],
)
def test_each_companion_has_its_own_outcome(outcomes, name, imported, operated):
    assert (outcomes.get(f"import:{name}"), outcomes.get(f"op:{name}")) == (imported, operated)
    assert outcomes["matmul:cpu"] == "passed"


@pytest.mark.slow
def test_the_real_loader_confirms_a_prediction(tmp_path):
    symbol, libraries = "_ZN3c1013NoSuchFunctionEv", f"{sysconfig.get_path('platlib')}/torch/lib"
    command = ["gcc", "-shared", "-fPIC", "-xc", "-", "-o", "built", "-Wl,--no-as-needed", f"-L{libraries}", "-lc10"]
    source = f"void {symbol}(void); void run(void) {{ {symbol}(); }}"
    subprocess.run(command, input=source, text=True, cwd=tmp_path, check=True)
    files = {"mine/_C.so": (tmp_path / "built").read_bytes(), "mine/__init__.py": "raise SystemExit('imported')"}
    FakeEnvironment(tmp_path).add("mine", "1.0", ["torch"], files, site=tmp_path / "site")
    python = f"{sysconfig.get_path('scripts')}/python"
    result = run_envdoctor("check", "--python", python, "--format", "json", env={"PYTHONPATH": tmp_path / "site"})
    finding = result.finding("extension-abi")
    assert (result.ids("error"), finding["basis"]) == (["extension-abi"], "observed")
    assert f"undefined symbol: {symbol}" in finding["evidence"][-1]
    assert "--no-build-isolation" in finding["fixes"][0]["commands"][0]
