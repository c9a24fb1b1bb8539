"""Snapshots that know little more than versions, as pasted text gives them."""

import pytest

from envdoctor.model.extensions import tagged_build, tagged_torch
from envdoctor.model.python import Distribution, Interpreter, Packages
from envdoctor.model.runtime import Torch
from envdoctor.model.smoke import SmokeResult
from envdoctor.model.system import System
from support.snapshots import ids, judge, snapshot

CU124, CPU = Torch("2.5.1+cu124", "cuda", "12.4"), Torch("2.5.1+cpu", "cpu")


def pasted(torch, *pins, python="3.11.9", os="linux", smoke=()):
    listed = (Distribution(*pin.split("==")) for pin in (f"torch=={torch.version}", *pins))
    packages = Packages(tuple(listed), complete=False)
    facts = {"python": Interpreter(python), "system": System(os), "smoke": smoke}
    return judge(snapshot(origin="pasted", torch=torch, packages=packages, **facts))


@pytest.mark.parametrize(
    ("torch", "pin", "expected"),
    [
        (CU124, "torchvision==0.19.1", "torch-companion-mismatch"),
        (CU124, "torchvision==0.20.1+cu118", "torch-companion-mismatch"),
        (CPU, "torchvision==0.20.1+cu124", "torch-companion-mismatch"),
        (Torch("2.4.0"), "torchcodec==0.1.0", "torch-companion-mismatch"),
        (CU124, "torchcodec==0.17.0", "torch-companion-mismatch"),
        (CU124, "torchtext==0.18.0", "torch-companion-mismatch"),
        (Torch("2.3.1"), "torchtext==0.18.0", None),
        (CU124, "xformers==0.0.29.post3", "extension-abi"),
        (CU124, "flash-attn==2.6.3+cu123torch2.4cxx11abiFALSE", "extension-abi"),
        (Torch("2.2.2"), "numpy==2.0.0", "numpy-abi"),
        (CU124, "torchvision==0.20.0", None),
        (CU124, "torchvision==0.20.1+cu121", None),
        (CU124, "torchvision==0.99.0", None),
        (Torch("2.6.0a0+df5bbc0.nv24.11"), "torchvision==0.20.0", None),
        (Torch("2.14.1+cu130", "cuda", "13.0"), "torchaudio==2.11.1+cu132", None),
        (Torch("2.99.0"), "numpy==2.0.0", None),
    ],
)
def test_the_matrix_judges(torch, pin, expected):
    errors = [(each.id, each.basis) for each in pasted(torch, pin).findings if each.severity == "error"]
    assert errors == ([(expected, "documented")] if expected else [])


@pytest.mark.parametrize(("name", "has_source"), [("flash-attn", True), ("pytorch3d", False)])
def test_a_rebuild_is_offered_only_where_pypi_has_the_source(name, has_source):
    fixes = pasted(CU124, f"{name}==2.6.3+pt24cu121").findings[0].fixes
    assert any(fix.summary.startswith("rebuild") for fix in fixes) == has_source


def test_windows_got_numpy_2_later():
    assert ids(pasted(Torch("2.3.1"), "numpy==2.0.0", os="windows"), "error") == ["numpy-abi"]
    assert ids(pasted(Torch("2.3.1"), "numpy==2.0.0"), "error") == []


@pytest.mark.parametrize(("python", "offered"), [("3.12.1", True), ("3.13.0", False)])
def test_numpy_1_is_offered_only_where_it_exists(python, offered):
    [finding] = [f for f in pasted(Torch("2.2.2"), "numpy==2.1.0", python=python).findings if f.id == "numpy-abi"]
    assert ("numpy==1.26.4" in str(finding.fixes)) == offered


def test_a_numpy_that_is_too_old_is_named():
    said = "UserWarning: Failed to initialize NumPy: module compiled against API version 0x10 but this version is 0xe"
    failure = SmokeResult("numpy", "round-trip", "import", "failed", "RuntimeError: Numpy is not available", said)
    assert ids(pasted(CU124, "numpy==1.21.0", smoke=(failure,)), "error") == ["numpy-abi"]


@pytest.mark.parametrize(("test", "errors"), [("import", ["torch-companion-mismatch"]), ("op", [])])
def test_only_a_passing_operator_withdraws_a_mismatch(test, errors):
    passed = SmokeResult(test, "torchvision", "import", "passed")
    assert ids(pasted(CU124, "torchvision==0.19.1", smoke=(passed,)), "error") == errors


@pytest.mark.parametrize(
    ("version", "torch", "build"),
    [
        ("2.8.3+cu12torch2.10cxx11abiTRUE", "2.10", ("cuda", "12")),
        ("2.1.2+pt210cpu", "2.10", ("cpu", None)),
        ("2.1.2+pt113cu117", "1.13", ("cuda", "11.7")),
        ("2.2.0+cu128torch2.9.0andhigher.post4", None, ("cuda", "12.8")),
        ("0.20.1+rocm6.2", None, ("rocm", None)),
        ("0.20.1", None, (None, None)),
    ],
)
def test_local_versions(version, torch, build):
    tagged = tagged_torch(version, "its version")
    assert (tagged and tagged.torch, tagged_build(version)) == (torch, build)
