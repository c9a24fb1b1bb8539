"""The checks on snapshots written by hand, partial ones too."""

import pytest

from envdoctor.model.fix import ChangeTorch, Install, Uninstall
from envdoctor.model.gpu import Gpu, Target
from envdoctor.model.python import Distribution, Interpreter, Packages, Requirement
from envdoctor.model.runtime import Torch
from envdoctor.model.system import System
from envdoctor.model.toolchain import Toolchain, Toolkit
from envdoctor.model.triton import Triton
from envdoctor.plugin import Context, NotChecked
from envdoctor_checks.triton.checks import CHECKS
from support.snapshots import doctor, snapshot


def findings(facts):
    found = []
    for check in CHECKS:
        try:
            found.extend(check.findings(Context(facts, doctor().matrix)))
        except NotChecked:
            continue
    return found


def verdicts(facts):
    return [(finding.id, finding.severity) for finding in findings(facts)]


def stack(torch, requires=(), backend="cuda", arch="sm_80", system="linux", **others):
    """As from a pasted list of packages."""
    listed = [Distribution(name.replace("_", "-"), version) for name, version in others.items()]
    return snapshot(
        python=Interpreter("3.12.1"),
        system=System(system, "x86_64"),
        torch=Torch(torch, backend, "12.4"),
        packages=Packages((Distribution("torch", torch, requires=requires), *listed)),
        target=Target((Gpu(arch, arch=arch),)),
    )


@pytest.mark.parametrize(
    ("torch", "triton", "severity"),
    [
        ("2.5.1", "3.1.0", None),
        ("2.7.1", "3.3.0", None),
        ("2.7.0.dev20250201+cu126", "3.4.0", None),
        ("2.5.1", "3.0.0", "warning"),
        ("2.14.1", "9.0.0", "warning"),
        ("2.2.2", "3.1.0", "error"),
        ("2.5.1", "3.2.0", "error"),
        ("2.6.0", "3.5.1", "error"),
        ("2.8.0", "3.5.1", "error"),
    ],
)
def test_a_mismatch_is_an_error_only_where_something_breaks(torch, triton, severity):
    assert verdicts(stack(torch, triton=triton)) == ([("triton-torch-mismatch", severity)] if severity else [])


def test_a_cpu_torch_minds_only_a_triton_that_breaks_its_imports():
    assert verdicts(stack("2.8.0+cpu", backend="cpu", triton="3.5.1")) == []
    assert verdicts(stack("2.5.1+cpu", backend="cpu", triton="3.2.0")) == [("triton-torch-mismatch", "error")]


def test_the_fix_replaces_a_rival_distribution():
    (finding,) = findings(stack("2.5.1", (Requirement("triton", "==3.1.0"),), pytorch_triton="3.3.0"))
    assert finding.fixes[0].steps == (Uninstall(("pytorch-triton",)), Install(("triton==3.1.0",), reinstall=True))


def test_overwritten_files_are_not_called_a_mismatch():
    facts = stack("2.5.1", triton="3.1.0", pytorch_triton_rocm="2.1.0")
    overwritten = Triton("2.1.0", "/site/triton", ("triton", "pytorch-triton-rocm"), routes=())
    assert verdicts(snapshot(torch=facts.torch, packages=facts.packages, triton=overwritten)) == []


@pytest.mark.parametrize(("system", "pin"), [("linux", "triton==3.2.0"), ("windows", "triton-windows==3.2.0.post21")])
def test_a_gpu_torch_without_triton(system, pin):
    (finding,) = findings(stack("2.6.0", system=system))
    assert (finding.id, finding.severity, finding.fixes[0].steps) == ("triton-missing", "warning", (Install((pin,)),))


def test_triton_is_not_missed_on_the_cpu_or_in_a_partial_list():
    assert verdicts(stack("2.6.0", backend="cpu")) == []
    assert verdicts(snapshot(torch=Torch("2.6.0", "cuda"), packages=Packages(complete=False))) == []


def test_pascal_is_a_warning():
    assert verdicts(stack("2.5.1", arch="sm_61", triton="3.1.0")) == [("triton-gpu-too-old", "warning")]


def test_blackwell_needs_a_newer_torch_not_just_a_newer_triton():
    (finding,) = findings(stack("2.5.1", arch="sm_120", triton="3.1.0"))
    assert (finding.id, finding.severity, finding.basis) == ("triton-ptxas-arch", "error", "documented")
    assert finding.fixes[0].steps == (ChangeTorch("2.7.0"),)


def test_a_gpu_newer_than_the_matrix_is_no_error():
    assert verdicts(stack("2.14.1", arch="sm_150", triton="3.8.0")) == [("triton-ptxas-arch", "warning")]


@pytest.mark.parametrize(
    ("nvcc", "variables", "expected"),
    [
        ("12.4", {}, []),
        ("12.6", {}, [("triton-ptx-version", "info")]),
        ("12.6", {"TRITON_PTXAS_PATH": "/usr/local/cuda/bin/ptxas"}, [("triton-ptx-version", "warning")]),
    ],
)
def test_versions_alone_never_make_the_flagship_an_error(nvcc, variables, expected):
    assert (
        verdicts(snapshot(triton=Triton("3.1.0"), toolchain=Toolchain(Toolkit(nvcc)), variables=variables)) == expected
    )
