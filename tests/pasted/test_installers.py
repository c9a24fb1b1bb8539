"""The logs are what pip 26.3, uv 0.13, Poetry 2.5 and micromamba 2.9 printed, with other paths and no index's lines.

The packages that fail to build, and the torch that is replaced, were small stand-ins.
"""

from pathlib import Path

import pytest

from envdoctor.model.fact import known
from envdoctor.model.fix import Install, Manual
from support.messages import findings, pasted

LOGS = {path.stem: path.read_text("utf-8") for path in Path(__file__).with_name("installer_logs").iterdir()}
CAUSES = {
    "pip-python-too-new": ("no-matching-wheel", "torch", "likely newer than that release"),
    "pip-old-pin": ("no-matching-wheel", "numpy", "likely newer than that release"),
    "pip-local-tag": ("no-matching-wheel", "torch", "do not have the +cu121 builds"),
    "pip-other-platform": ("no-matching-wheel", "pywin32", "to decide, run `python -m pip debug"),
    "pip-wheel-file": ("no-matching-wheel", "demo", "it is for Python 3.8, on win_amd64"),
    "pip-placeholder": ("neuron-placeholder", "neuronx-cc", "No matching distribution"),
    "pip-conflict": ("resolution-conflict", "urllib3", "requests 2.31.0 depends on urllib3<3"),
    "pip-no-compiler": ("build-failed", "plain", "no working C or C++ compiler"),
    "pip-header": ("build-failed", "sound", "did not find portaudio.h"),
    "pip-cuda-header": ("toolkit-missing", "kern", "cuda_runtime.h"),
    "pip-isolation": ("build-failed", "fastops", "imports torch, and the installer builds in an isolated"),
    "pip-replaced": ("torch-wrong-vendor", "torch", "removed torch 2.5.1+rocm6.2 and installed 2.6.0"),
    "uv-python-too-new": ("python-unsupported", "torch", "it is for Python 3.6, 3.7, 3.8, 3.9"),
    "uv-local-tag": ("no-matching-wheel", "torch", "do not have the +cu121 builds"),
    "uv-other-platform": ("no-matching-wheel", "pywin32", "its wheels are for win32, win_amd64"),
    "uv-conflict": ("resolution-conflict", "urllib3", "requests==2.31.0 depends on urllib3>=1.21.1"),
    "uv-no-compiler": ("build-failed", "plain", "no working C or C++ compiler"),
    "uv-header": ("build-failed", "sound", "did not find portaudio.h"),
    "uv-isolation": ("build-failed", None, "imports torch, and the installer builds in an isolated"),
    "uv-replaced": ("torch-wrong-vendor", "torch", "removed torch 2.5.1+rocm6.2 and installed 2.6.0"),
    "poetry-conflict": ("resolution-conflict", "urllib3", "depends on urllib3 (1.20)"),
    "poetry-no-release": ("no-matching-wheel", "requests", "there is no such release"),
    "poetry-python-range": ("resolution-conflict", "click", "requires Python >=3.10"),
    "micromamba-conflict": ("resolution-conflict", "numpy", "python =3.12"),
    "micromamba-no-release": ("no-matching-wheel", "zlib", "does not exist"),
}


def first_steps(text):
    return findings(text)[0].fixes[0].steps


@pytest.mark.parametrize("name", sorted(LOGS))
def test_each_log_has_one_cause(name):
    id, package, reason = CAUSES[name]
    (finding,) = findings(LOGS[name])
    assert finding.id == id
    assert package in finding.packages if package else not finding.packages
    assert reason in " ".join(finding.evidence)


@pytest.mark.parametrize(
    ("name", "step"),
    [
        ("pip-old-pin", Install(("numpy==1.23.2",))),
        ("pip-local-tag", Install(("torch==2.5.1+cu121",), "cu121")),
        ("uv-local-tag", Install(("torch==2.5.1+cu121",), "cu121")),
        ("pip-replaced", Install(("torch==2.5.1+rocm6.2",), "rocm6.2")),
    ],
)
def test_the_fix_is_a_pin(name, step):
    assert first_steps(LOGS[name]) == (step,)


def test_only_a_package_from_an_index_is_installed_by_its_name():
    assert first_steps(LOGS["pip-isolation"]) == ()
    command = Manual("python -m pip install --no-build-isolation fastops")
    assert first_steps("Collecting fastops\n" + LOGS["pip-isolation"]) == (command,)


def test_a_verdict_without_the_builds_error_asks_for_it():
    (finding,) = findings("ERROR: Failed building wheel for sound\n")
    assert "repeat it with -v" in finding.fixes[0].summary


def test_a_package_that_was_installed_later_is_no_failure():
    assert not findings(LOGS["pip-old-pin"] + "Successfully installed numpy-1.26.4\n")


def test_what_uv_removed_is_not_installed():
    assert known(pasted(LOGS["uv-replaced"]).torch).version == "2.6.0"
