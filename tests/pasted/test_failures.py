"""Whose fault a pasted failure is, with and without its environment, and whether the advice fits the machine."""

import subprocess

import pytest

from support.cli import run_envdoctor
from support.imports import Packages, problems
from support.messages import SITE, findings, pasted

WINDOWS_SITE = r"C:\Users\user\venv\Lib\site-packages"
NO_DRIVER = "RuntimeError: Found no NVIDIA driver on your system."


def traceback(path, code, error, function="run"):
    return f'Traceback (most recent call last):\n  File "{path}", line 3, in {function}\n    {code}\n{error}\n'


def advice(text):
    return " ".join(f"{fix.summary} {fix.steps}" for finding in findings(text) for fix in finding.fixes)


@pytest.mark.parametrize(
    ("text", "severity", "id", "packages"),
    [
        (
            traceback(
                f"{SITE}/librosa/core.py",
                "scipy.signal.hann(n)",
                "AttributeError: module 'scipy.signal' has no attribute 'hann'",
            ),
            "error",
            "package-mismatch",
            {"librosa", "scipy"},
        ),
        (
            traceback("app.py", "import cv2", "ModuleNotFoundError: No module named 'cv2'"),
            "error",
            "package-missing",
            {"opencv-python"},
        ),
        (
            traceback(f"{SITE}/peft/layer.py", "bnb.nn.Linear4bit(n)", "NameError: name 'bnb' is not defined"),
            "warning",
            "package-missing",
            {"peft", "bitsandbytes"},
        ),
        (
            traceback("app.py", "raise RuntimeError(hint)", "RuntimeError: Please install einops first"),
            "warning",
            "package-missing",
            {"einops"},
        ),
        ("Export failed: module 'onnx' has no attribute 'mapping'\n", "warning", "package-mismatch", {"onnx"}),
        (
            traceback("app.py", "time.clock()", "AttributeError: module 'time' has no attribute 'clock'"),
            "error",
            "python-unsupported",
            set(),
        ),
    ],
)
def test_a_failure_is_blamed_on_who_asked_and_who_lacked(text, severity, id, packages):
    assert [(each.severity, each.id, set(each.packages)) for each in findings(text)] == [(severity, id, packages)]


@pytest.mark.parametrize(
    "text",
    [
        traceback("app.py", "bnb.nn.Linear4bit(n)", "NameError: name 'bnb' is not defined"),
        traceback("app.py", "raise ValueError(hint)", "ValueError: tokenizers is required"),
        traceback("app.py", "raise RuntimeError(hint)", "RuntimeError: Please install ffmpeg first"),
        "Loading the plug-in failed: No module named 'einops'\n",
        "WARNING: a probe failed: cannot import name 'mapping' from 'onnx'\n",
    ],
)
def test_what_shows_no_fault_of_a_package_gives_no_finding(text):
    assert not findings(text)


def test_a_failed_import_is_given_the_command_that_searches_for_its_repair():
    error = "AttributeError: module 'hub' has no attribute 'fetch'"
    (finding,) = findings(traceback(f"{SITE}/peft/__init__.py", "hub.fetch()", error, "<module>"))
    assert finding.fixes[0].commands == ("envdoctor fix --trial --import peft",)


@pytest.mark.parametrize("needed", ["", "Library not loaded: @rpath/libomp.dylib\n  Reason: "])
@pytest.mark.parametrize(
    "refusal",
    [
        "tried: '{}' (mach-o file, but is an incompatible architecture (have 'x86_64', need 'arm64'))",
        "no suitable image found.  Did find:\n\t{}: mach-o, but wrong architecture",
    ],
)
def test_a_library_for_another_processor_is_one_that_cannot_be_loaded_as_on_other_systems(needed, refusal):
    module = f"{SITE}/h5py/_errors.cpython-312-darwin.so"
    error = f"ImportError: dlopen({module}, 2): {needed}{refusal.format('/opt/libomp.dylib' if needed else module)}"
    (finding,) = findings(traceback(f"{SITE}/h5py/__init__.py", "from . import _errors", error, "<module>"))
    assert (finding.id, finding.severity) == ("library-missing", "error")
    assert "another processor" in finding.title
    assert "one processor" in finding.fixes[0].summary


def test_a_slip_does_not_account_for_a_crash():
    slip = traceback("app.py", "x = y", "NameError: name 'y' is not defined")
    assert not pasted(slip).paste.failure
    assert pasted(f"{slip}\nSegmentation fault\n").paste.failure == "Segmentation fault"


@pytest.mark.parametrize(
    ("text", "wanted", "foreign"),
    [
        (
            traceback(
                f"{SITE}/lxml/__init__.py",
                "from . import etree",
                f"ImportError: {SITE}/lxml/etree.so: undefined symbol: xmlFree",
                "<module>",
            ),
            "reinstall lxml",
            "torch",
        ),
        ("(mach-o file, but is an incompatible architecture (have 'arm64', need 'x86_64'))", "one processor", "torch"),
        (f"GPU: AMD Radeon RX 7900 XTX\n{NO_DRIVER}", "a build of torch that supports this GPU", "NVIDIA"),
        (
            traceback(rf"{WINDOWS_SITE}\torch\cuda\__init__.py", "torch._C._cuda_init()", NO_DRIVER),
            "NVIDIA's driver",
            "kernel",
        ),
        ("Jetson Orin Nano\nAssertionError: Torch not compiled with CUDA enabled", "JetPack", "recommend"),
    ],
)
def test_advice_fits_the_package_and_the_machine(text, wanted, foreign):
    assert wanted in advice(text)
    assert foreign not in advice(text)


@pytest.fixture
def failed_run(tmp_path):
    """A mismatch that no import shows, and the log of the call that meets it."""
    packages = Packages(tmp_path)
    packages.add("fancy", "import base_lib\ndef run():\n    base_lib.old()\n", requires=["base-lib<2"])
    packages.add("base-lib", version="2.0")
    command = [packages.environment.python, "-c", "import fancy; fancy.run()"]
    packages.write("log.txt", subprocess.run(command, capture_output=True, text=True, check=False).stderr)
    return packages


def test_the_environment_adds_the_requirement_that_the_log_does_not_show(failed_run):
    alone = run_envdoctor("explain", "log.txt", "--format", "json", cwd=failed_run.project)
    assert problems(alone) == [("error", "package-mismatch", {"fancy", "base-lib"})]
    joined = failed_run.run("explain", "log.txt", "--format", "json")
    assert problems(joined) == [("error", "requirement-unmet", {"fancy", "base-lib"})]
    assert "fancy==1.0" in str(joined.finding("requirement-unmet")["fixes"][0])


def test_a_healthy_environment_does_not_clear_a_failure(tmp_path):
    packages = Packages(tmp_path)
    packages.write("log.txt", "RuntimeError: the oracle declined\n")
    result = packages.run("explain", "log.txt")
    assert result.returncode == 3
    assert "cannot tell" in result.stdout


def test_a_log_of_another_environment_contradicts_the_one_at_hand(tmp_path):
    packages = Packages(tmp_path)
    packages.write("log.txt", "Python version: 3.7.1\n")
    finding = packages.run("explain", "log.txt", "--format", "json").finding("input-contradiction")
    assert "(the environment)" in finding["evidence"][0]
