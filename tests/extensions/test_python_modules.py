"""Imports that fail for a Python module, as the files show it. Each is also run, as the proof."""

import subprocess

import pytest

from support.cli import check_quickly, run_envdoctor
from support.environments import fake_environment
from support.probing import write_files

NEEDS_A_NAME = "from typing_extensions import TypeIs as _TypeIs\n"
MAY_DO_WITHOUT = "try:\n    from typing_extensions import TypeIs\nexcept ImportError:\n    pass\n"


def errors_and_truth(environment, module):
    works = subprocess.run([environment.python, "-Bc", f"import {module}"], capture_output=True).returncode == 0
    return check_quickly(environment).ids("error"), works


@pytest.mark.parametrize(
    ("init", "installed", "works"),
    [
        (NEEDS_A_NAME, None, False),
        (NEEDS_A_NAME, "Self = 1\n", False),
        (NEEDS_A_NAME, "# Not `from typing import *`.\nSelf = 1\n", False),
        (NEEDS_A_NAME, "TypeIs = 1\n", True),
        (NEEDS_A_NAME, "def __getattr__(name):\n    return ()\n", True),
        (MAY_DO_WITHOUT, "Self = 1\n", True),
        (MAY_DO_WITHOUT, None, True),
        (f'"""For example:\n\n{NEEDS_A_NAME}"""\n', None, True),
        (f'"""For example:\n\nimport os\n"""\n{NEEDS_A_NAME}', None, False),
        ("from typing_extensions import (\n    Self,  # (new), Other\n    TypeIs,\n)\n", "Self = 1\n", False),
        ("from typing_extensions import (\n    Self,  # (new), Other\n)\n", "Self = 1\n", True),
    ],
)
def test_a_violated_requirement_is_an_error_only_if_the_import_needs_it(tmp_path, init, installed, works):
    environment = fake_environment(tmp_path, "2.6.0+cpu", init=init, requires=["typing-extensions (>=4.10.0)"])
    if installed:
        environment.add("typing-extensions", "4.7.1", files={"typing_extensions.py": installed})
    assert errors_and_truth(environment, "torch") == ([] if works else ["requirement-unmet"], works)


@pytest.mark.parametrize("provider", [None, "pillow-simd"])
def test_a_module_may_come_from_another_distribution(tmp_path, provider):
    environment = fake_environment(tmp_path, "2.5.1+cpu")
    environment.add("torchvision", "0.20.1+cpu", ["pillow"], {"torchvision/__init__.py": "from PIL import Image\n"})
    if provider:
        environment.add(provider, "9.5.0", files={"PIL/__init__.py": "", "PIL/Image.py": ""})
    assert errors_and_truth(environment, "torchvision") == ([] if provider else ["requirement-unmet"], bool(provider))


@pytest.mark.parametrize("has_ops", [False, True])
def test_an_old_bitsandbytes_needs_tritons_ops(tmp_path, has_ops):
    environment = fake_environment(tmp_path, "2.6.0+cpu")
    ops = {"triton/ops/__init__.py": "a = 1"} if has_ops else {}
    environment.add("triton", "3.2.0", files={"triton/__init__.py": "", **ops})
    files = {
        "bitsandbytes/__init__.py": "from .triton import int8_matmul_mixed_dequantize\n",
        "bitsandbytes/triton/int8_matmul_mixed_dequantize.py": "from triton.ops import a\n",
    }
    environment.add("bitsandbytes", "0.42.0", files=files)
    assert errors_and_truth(environment, "bitsandbytes") == ([] if has_ops else ["requirement-unmet"], has_ops)


@pytest.mark.parametrize("installed", [(), ("sympy",), ("sympy", "mpmath")])
def test_dynamo_needs_what_the_import_does_without(tmp_path, installed):
    files = {"torch/_dynamo/__init__.py": "import sympy\n"}
    environment = fake_environment(tmp_path, "2.6.0+cpu", requires=["sympy", "networkx"], files=files)
    for name in installed:
        needs = ["mpmath"] * (name == "sympy")
        environment.add(name, "1.3", needs, {f"{name}/__init__.py": "".join(f"import {each}\n" for each in needs)})
    works = len(installed) == 2
    assert errors_and_truth(environment, "torch._dynamo") == ([] if works else ["requirement-unmet"], works)


@pytest.mark.parametrize(
    ("file", "content", "severity"),
    [
        ("random.py", "x = 1\n", "error"),
        ("random/__init__.py", "", "error"),
        ("typing_extensions.py", "x = 1\n", "error"),
        ("random.py", "Random = object\n", "warning"),
        ("typing_extensions.py", "from typing import *\nTypeIs = 1\n", None),
        ("random/data.txt", "", None),
        ("turtle.py", "", None),
        ("os.py", "", None),
    ],
)
def test_a_stray_file_that_hides_what_torch_imports(tmp_path, file, content, severity):
    environment = fake_environment(tmp_path, "2.6.0+cpu", init=f"import tempfile\n{NEEDS_A_NAME}")
    environment.add("typing-extensions", "4.12.0", files={"typing_extensions.py": "TypeIs = 1\n"})
    write_files(tmp_path / "project", {file: content})
    done = subprocess.run([environment.python, "-Bc", "import torch"], cwd=tmp_path / "project", capture_output=True)
    assert (done.returncode != 0) == (severity == "error")
    result = check_quickly(environment, cwd=tmp_path / "project")
    found = [each["severity"] for each in result.json["findings"] if each["id"] == "package-shadowed"]
    assert found == [severity] * bool(severity)
    if severity:
        plan = run_envdoctor(
            "fix", "--quick", "--python", environment.python, "--format", "sh", cwd=tmp_path / "project"
        )
        assert any(line.lstrip().startswith("mv ") for line in plan.stdout.splitlines()) == (severity == "error")


def test_a_stray_on_pythonpath_stops_torch_but_not_the_doctor(tmp_path):
    environment = fake_environment(tmp_path, "2.6.0+cpu", init="import tempfile\n")
    write_files(tmp_path / "project", {"random.py": ""})
    options = ("--python", environment.python, "--format", "json")
    result = run_envdoctor("check", *options, env={"PYTHONPATH": tmp_path / "project"})
    assert result.ids("error") == ["package-shadowed"]
    assert result.finding("package-shadowed")["fixes"][0]["commands"] == ["unset PYTHONPATH"]
